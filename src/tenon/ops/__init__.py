"""The op table. Importing this package declares every op and gives `Tensor` its methods.

The public ops are attributes of this package, and `__init__.pyi` lists them. `__all__` holds the
ops that are also exported from `tenon` itself.
"""

import importlib

from tenon.dispatch.op import OP_TABLE

# The order of these modules is the order of the op table.
_MODULES = (
    "tenon.ops.views",
    "tenon.ops.copying",
    "tenon.ops.creation",
    "tenon.ops.shape",
    "tenon.ops.concat_split",
    "tenon.ops.comparison",
    "tenon.ops.arithmetic",
    "tenon.ops.unary",
    "tenon.ops.special",
    "tenon.ops.activations",
    "tenon.ops.reductions",
    "tenon.ops.scans",
    "tenon.ops.sorting",
    "tenon.ops.gather_scatter",
    "tenon.ops.scatter_reduce",
    "tenon.ops.embeddings",
    "tenon.ops.data_dependent",
    "tenon.ops.statistics",
    "tenon.ops.sparse",
    "tenon.ops.indexing",
    "tenon.ops.matmul",
    "tenon.ops.einsum",
    "tenon.ops.solvers",
    "tenon.ops.python_operators",
    "tenon.ops.convolution",
    "tenon.ops.pooling",
    "tenon.ops.softmax",
    "tenon.ops.padding",
    "tenon.ops.normalization",
    "tenon.ops.resampling",
    "tenon.ops.grid_sampling",
    "tenon.ops.patches",
    "tenon.ops.random",
    "tenon.ops.fusions",
    "tenon.ops.quantization",
    "tenon.ops.quantized_linear",
    "tenon.ops.quantized_conv",
    "tenon.ops.quantized_activations",
    "tenon.ops.optimizer_updates",
    "tenon.ops.attention",
    "tenon.ops.decoding",
    "tenon.ops.recurrent",
    "tenon.ops.multi_head_attention",
    "tenon.ops.losses",
    "tenon.ops.metric_losses",
    "tenon.ops.ctc",
)
for _module in _MODULES:
    importlib.import_module(_module)

_PUBLIC = {name: op for op in OP_TABLE.values() if op.home != "method" for name in op.names}
# This comes after the imports, so an op such as `matmul` replaces the submodule of the same name.
globals().update(_PUBLIC)
__all__ = [name for name, op in _PUBLIC.items() if op.home in (None, "function")]
