"""Removes redundant copies and views."""

from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node
from tenon.passes.rewriter import Rewriter, rewrite


def simplify(graph: Graph) -> Graph:
    """Drop the copies and views that change nothing. In-place ops and autograd leave many.

    Before: `c = reshape(reshape(copy(a)))`, with the shape of `a`. After: `a` replaces `c`.

    A copy stays if it changes the dtype or the memory order, or if it makes a strided view dense.
    A copy between a permute and a reshape goes, because the reshape copies if its strides need it.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    match node.op.name:
        case "permute":
            return _simplify_permute(rewriter, node)
        case "copy":
            return _simplify_copy(rewriter, node)
        case "reshape":
            return _simplify_reshape(rewriter, node)
        case "expand":
            x, y = node.inputs[0], node.output
            return statically_equal(x.shape, y.shape) and rewriter.replace_uses(y, x)
    return False


def _simplify_permute(rewriter: Rewriter, node: Node) -> object:
    first = rewriter.producer(node.inputs[0], "permute")
    if not first:
        return False
    dims = tuple(first.attributes["dims"][axis] for axis in node.attributes["dims"])
    if dims == tuple(sorted(dims)):
        return rewriter.replace_uses(node.output, first.inputs[0])
    return rewriter.emit("permute", first.inputs, node.output, dims=dims)


def _simplify_copy(rewriter: Rewriter, node: Node) -> object:
    x, y = node.inputs[0], node.output
    if rewriter.producer(x, "slice", "expand", "diagonal"):
        return False
    return (x.dtype, x.order) == (y.dtype, y.order) and rewriter.replace_uses(y, x)


def _simplify_reshape(rewriter: Rewriter, node: Node) -> object:
    x, y = node.inputs[0], node.output
    if copy := rewriter.single_use_producer(x, "copy"):
        (source,) = copy.inputs
        follows_permute = source.dtype is y.dtype and rewriter.producer(source, "permute")
        if follows_permute and not rewriter.is_constant(source):
            return rewriter.emit("reshape", [source], y, **node.attributes)
    if first := rewriter.producer(x, "reshape"):
        x = first.inputs[0]
        if not statically_equal(x.shape, y.shape):
            return rewriter.emit("reshape", [x], y, **node.attributes)
    return statically_equal(x.shape, y.shape) and rewriter.replace_uses(y, x)
