"""The op table. Importing this package declares every op and gives `Tensor` its methods.

The public ops are attributes of this package, and `__init__.pyi` lists them. `__all__` holds the
ops that are also exported from `tenon` itself.
"""

import importlib

from tenon.dispatch.op import TABLE

# The order of these modules is the order of the op table.
_MODULES = (
    "tenon.ops.views",
    "tenon.ops.copying",
    "tenon.ops.creation",
    "tenon.ops.shape",
    "tenon.ops.joining",
    "tenon.ops.comparison",
    "tenon.ops.arithmetic",
    "tenon.ops.analysis",
    "tenon.ops.activations",
    "tenon.ops.reductions",
    "tenon.ops.scans",
    "tenon.ops.sorting",
    "tenon.ops.gathering",
    "tenon.ops.counting",
    "tenon.ops.indexing",
    "tenon.ops.products",
    "tenon.ops.einstein",
    "tenon.ops.operators",
    "tenon.ops.convolution",
    "tenon.ops.pooling",
    "tenon.ops.probabilities",
    "tenon.ops.normalization",
    "tenon.ops.resampling",
    "tenon.ops.random",
    "tenon.ops.fusions",
    "tenon.ops.updates",
    "tenon.ops.attention",
    "tenon.ops.losses",
)
for _module in _MODULES:
    importlib.import_module(_module)

_PUBLIC = {name: op for op in TABLE.values() if op.home != "method" for name in op.names}
# This comes after the imports, so an op such as `matmul` replaces the submodule of the same name.
globals().update(_PUBLIC)
__all__ = [name for name, op in _PUBLIC.items() if op.home != "functional"]
