"""How a call of an op becomes a kernel, a view, and a node of the autograd graph."""
