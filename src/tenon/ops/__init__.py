"""Every op, declared once. Importing this fills the op table and gives `Tensor` its methods.

The public ops are attributes of this package, and `__init__.pyi` lists them. `__all__` holds those
that `tenon` itself offers.
"""

import importlib

from tenon.dispatch.op import TABLE

_MODULES = """
    views copying creation shape joining comparison arithmetic analysis activations reductions scans
    sorting gathering counting indexing products einstein operators convolution pooling
    probabilities normalization resampling random fusions updates attention losses
"""
for _module in _MODULES.split():
    importlib.import_module(f"{__name__}.{_module}")

_PUBLIC = {name: op for op in TABLE.values() if op.home != "method" for name in op.names}
globals().update(_PUBLIC)
__all__ = [name for name, op in _PUBLIC.items() if op.home != "functional"]
