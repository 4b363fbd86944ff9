"""The ops of neural networks, as functions. `functional.pyi` lists them."""

from tenon import ops as _ops
from tenon.dispatch.op import TABLE as _TABLE

# `tenon` itself offers these too.
_SHARED = ("log_softmax", "relu", "relu6", "sigmoid", "softmax", "tanh")
_OWN = [name for op in _TABLE.values() if op.home == "functional" for name in op.names]
_PUBLIC = {name: getattr(_ops, name) for name in (*_SHARED, *_OWN)}
globals().update(_PUBLIC)
__all__ = sorted(_PUBLIC)
