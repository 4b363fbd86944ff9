"""Folds an explicit zero padding into the convolution after it."""

from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.passes.layers import has_symmetric_padding
from tenon.passes.polynomials import get_scalar_literal
from tenon.passes.rewriter import Rewriter, rewrite


def fold_padding(graph: Graph) -> Graph:
    """Let a convolution pad its own input, which saves a copy for each padded dimension.

    Before: `conv(pad(x, (0, 1, 0, 1)), w)`, as in models from TensorFlow and in causal layers.
    After: `conv(x, w)` with that padding. The pass must not fire if the padded value has another
    use, or if the padding after the data exceeds that before it by more than the kernel's size.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "conv" or not rewriter.producer(node.inputs[0], "slice_scatter"):
        return False
    x, weight, *bias = node.inputs
    if is_symbolic([weight.shape, node.attributes["padding"]]) or not has_symmetric_padding(node):
        return False
    padding = list(node.attributes["padding"])
    unpadded_dims = set(range(2, len(x.shape)))
    while scatter := _match_zero_padding(rewriter, x):
        source, dim, before = (
            scatter.inputs[1],
            scatter.attributes["dim"],
            scatter.attributes["start"],
        )
        after = x.shape[dim] - source.shape[dim] - before
        if dim not in unpadded_dims or is_symbolic([before, after]):
            break
        if after > before + weight.shape[dim] or 0 in source.shape:
            break
        unpadded_dims.remove(dim)
        padding[dim - 2] += before
        x = _skip_whole_slice(rewriter, source)
    attributes = {**node.attributes, "padding": tuple(padding)}
    return rewriter.emit("conv", [x, weight, *bias], node.output, **attributes)


def _skip_whole_slice(rewriter: Rewriter, value: Value) -> Value:
    """The input of the slice that produces `value`, if that slice leaves nothing out."""
    view = rewriter.single_use_producer(value, "slice")
    is_whole = view and statically_equal(view.inputs[0].shape, value.shape)
    return view.inputs[0] if view and is_whole and view.attributes["step"] == 1 else value


def _match_zero_padding(rewriter: Rewriter, value: Value) -> Node | None:
    """The `slice_scatter` into zeros that produces `value`."""
    scatter = rewriter.single_use_producer(value, "slice_scatter")
    if not scatter or scatter.attributes["step"] != 1 or scatter.inputs[1].dtype is not value.dtype:
        return None
    background = scatter.inputs[0]
    while view := rewriter.producer(background, "expand", "reshape"):
        background = view.inputs[0]
    full = rewriter.producer(background, "full")
    fill = full.attributes["value"] if full else get_scalar_literal(rewriter, background)
    return scatter if isinstance(fill, int | float) and fill == 0 else None
