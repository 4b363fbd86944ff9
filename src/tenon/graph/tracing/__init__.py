"""Turns a call of a Python function into a graph, and records when that graph is valid.

`call` is the entry point. `tracer` and `dataflow` turn op calls into nodes, `control_flow` and
`backward` add subgraphs and gradients, and `outputs`, `pytree` and `container_mutations` handle
arguments and results. `python_state` follows the Python state that a compiled function reads, and
the remaining modules serve it.
"""
