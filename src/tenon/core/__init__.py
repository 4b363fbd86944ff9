"""The tensor class and its metadata: dtypes, devices, shapes and layouts. Nothing here computes."""
