from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node
from tenon.passes.rewriter import Rewriter, rewrite


def simplify(graph: Graph) -> Graph:
    """Drop the copies and views that change nothing, which in-place ops and autograd leave.

    Before: `c = reshape(reshape(copy(a)))`, in the shape of `a`. After: `a` for `c`.
    A copy that changes the dtype or the memory order, or that gathers a view, stays. One that only
    lets a reshape follow a permute goes: the reshape copies by itself if the strides then need it.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if name == "permute" and (inner := rewriter.maker(node.inputs[0], "permute")):
        dims = tuple(inner.attributes["dims"][axis] for axis in node.attributes["dims"])
        if dims == tuple(sorted(dims)):
            return rewriter.alias(y, inner.inputs[0])
        return rewriter.emit("permute", inner.inputs, y, dims=dims)
    if name not in ("copy", "reshape", "expand"):
        return False
    x = node.inputs[0]
    if name == "copy":
        is_plain = not rewriter.maker(x, "slice", "expand", "diagonal")
        return is_plain and (x.dtype, x.order) == (y.dtype, y.order) and rewriter.alias(y, x)
    if name == "reshape" and (copy := rewriter.absorbable(x, "copy")):
        (source,) = copy.inputs
        is_reordering = source.dtype is y.dtype and rewriter.maker(source, "permute")
        if is_reordering and not rewriter.is_constant(source):
            return rewriter.emit("reshape", [source], y, **node.attributes)
    if name == "reshape" and (inner := rewriter.maker(x, "reshape")):
        x = inner.inputs[0]
        if not same(x.shape, y.shape):
            return rewriter.emit("reshape", [x], y, **node.attributes)
    return same(x.shape, y.shape) and rewriter.alias(y, x)
