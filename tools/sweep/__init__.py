"""Compare the convolution, matmul, pooling, norm and attention kernels with PyTorch in float64.

Each case is drawn from its seed. It is large in one or two dimensions and small in the others, so
it crosses the edges of a kernel's blocks and still takes a fraction of a second.
"""
