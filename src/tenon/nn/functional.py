"""The neural network ops as plain functions. The generated `functional.pyi` lists them."""

from tenon import ops as _ops
from tenon.dispatch.op import OP_TABLE as _TABLE

# These ops are exported both here and from `tenon` itself.
_TOP_LEVEL_NAMES = ("log_softmax", "relu", "relu6", "sigmoid", "softmax", "tanh")
_FUNCTIONAL_NAMES = [name for op in _TABLE.values() if op.home == "functional" for name in op.names]
_PUBLIC = {name: getattr(_ops, name) for name in (*_TOP_LEVEL_NAMES, *_FUNCTIONAL_NAMES)}
globals().update(_PUBLIC)
__all__ = sorted(_PUBLIC)
