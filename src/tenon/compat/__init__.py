"""PyTorch's device and mode switches, which give the answers that are true of Tenon.

Users reach these modules under PyTorch's paths, such as `tenon.backends.cudnn`. `aliases` has the
table of those paths.
"""
