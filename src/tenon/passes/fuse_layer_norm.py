from tenon.core.dtypes import float32, float64
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import full
from tenon.passes.algebra import expanded, number, polynomial, product
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_layer_norm(graph: Graph) -> Graph:
    """Recognise a layer norm that is spelled out.

    Before: `(x - mean) / sqrt(((x - mean) ** 2).mean(-1) + eps) * w + b`, or TensorFlow's
    `x * s + (b - mean * s)`. After: `layer_norm(x, w, b)`. It must not fire if the means are not
    along the last axis alone, if the variance has another use, or in a half type.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if y.dtype not in (float32, float64) or not y.shape or is_symbolic(y.shape[-1:]):
        return False
    if name == "div":
        root = rewriter.absorbable(node.inputs[1], "sqrt")
        return root and _normalized(rewriter, node.inputs[0], root.inputs[0], y)
    if name not in ("mul", "add") or node.attributes.get("alpha", 1) != 1:
        return False
    for a, b in (node.inputs, node.inputs[::-1]):
        variance = name == "mul" and _under_inverse_root(rewriter, b)
        if (variance and _normalized(rewriter, a, variance, y)) or _affine(rewriter, name, a, b, y):
            return True
    return name == "add" and _multiplied_out(rewriter, node)


def _averaged(rewriter: Rewriter, mean: Value) -> Value | None:
    """What `mean` is the mean of, along the last axis, which it keeps."""
    reshape = rewriter.maker(mean, "reshape")
    node = rewriter.maker(reshape.inputs[0] if reshape else mean, "mean")
    if not node:
        return None
    (x,) = node.inputs
    is_last = tuple(node.attributes["dims"]) == (len(x.shape) - 1,)
    return x if is_last and same(mean.shape, (*x.shape[:-1], 1)) else None


def _under_inverse_root(rewriter: Rewriter, value: Value) -> Value | None:
    node = rewriter.absorbable(value, "rsqrt", "reciprocal", "div", "pow")
    if not node or node.op.name == "rsqrt":
        return node.inputs[0] if node else None
    if node.op.name == "pow":
        return node.inputs[0] if number(rewriter, node.inputs[1]) == -0.5 else None
    root = rewriter.absorbable(node.inputs[-1], "sqrt")
    is_inverse = node.op.name == "reciprocal" or number(rewriter, node.inputs[0]) == 1
    return root.inputs[0] if root and is_inverse else None


def _statistics(rewriter: Rewriter, variance: Value) -> tuple[Node, float] | None:
    """For a variance with `eps` added: the node that takes the mean from the data, and `eps`."""
    terms = polynomial(rewriter, variance)
    eps = terms.pop((), 0.0)
    if list(terms.values()) != [1] or len(term := next(iter(terms))) != 1:
        return None
    squares = _averaged(rewriter, term[0])
    square = squares and rewriter.absorbable(squares, "square", "mul", "pow")
    if not square or rewriter.uses(term[0]) > 1:
        return None
    first, last = square.inputs[0], square.inputs[-1]
    centring = rewriter.maker(first, "sub")
    if (
        centring
        and (number(rewriter, last) == 2 if square.op.name == "pow" else last is first)
        and centring.attributes["alpha"] == 1
        and _averaged(rewriter, centring.inputs[1]) is centring.inputs[0]
    ):
        return centring, eps
    return None


def _normalized(rewriter: Rewriter, centred: Value, variance: Value, y: Value) -> object:
    found = _statistics(rewriter, variance)
    if not found or found[0].output is not centred or not same(centred.shape, y.shape):
        return False
    return _emit(rewriter, found[0].inputs[0], None, None, found[1], y)


def _affine(rewriter: Rewriter, op: str, value: Value, vector: Value, y: Value) -> object:
    """Let a layer norm that has no weight or bias yet take `vector` as that."""
    norm = rewriter.absorbable(value, "layer_norm")
    if not norm or not same(value.shape, y.shape) or not _is_vector(vector, y):
        return False
    x, weight, bias = norm.inputs

    def holds(operand: Value, neutral: int) -> bool:
        return operand.is_literal and bool((rewriter.constants[operand] == neutral).all())

    if not holds(bias, 0) or (op == "mul" and not holds(weight, 1)):
        return False
    weight, bias = (vector, bias) if op == "mul" else (weight, vector)
    return _emit(rewriter, x, weight, bias, norm.attributes["eps"], y)


def _multiplied_out(rewriter: Rewriter, node: Node) -> object:
    y, terms = node.output, expanded(rewriter, node) or {}
    if sorted(map(len, terms)) != [1, 2, 2]:
        return False
    (bias,), *pairs = sorted(terms, key=len)
    scale = next((rewriter.maker(value, "mul") for value in pairs[0] if value in pairs[1]), None)
    for inverse, weight in (scale.inputs, scale.inputs[::-1]) if scale else ():
        variance = _under_inverse_root(rewriter, inverse)
        if not scale or not variance or not (found := _statistics(rewriter, variance)):
            continue
        x, mean = found[0].inputs
        wanted = {(bias,): 1, product(x, scale.output): 1, product(mean, scale.output): -1}
        are_vectors = _is_vector(weight, y) and _is_vector(bias, y)
        if terms == wanted and are_vectors and same(x.shape, y.shape):
            return _emit(rewriter, x, weight, bias, found[1], y)
    return False


def _is_vector(value: Value, y: Value) -> bool:
    wanted = (*[1] * (len(value.shape) - 1), y.shape[-1])
    return value.dtype is y.dtype and same(value.shape, wanted)


def _emit(
    rewriter: Rewriter, x: Value, weight: Value | None, bias: Value | None, eps: float, y: Value
) -> Value:
    def flat(role: str, given: Value | None, neutral: float) -> Value:
        name = f"{y.name}.{role}"
        if given is None:
            return rewriter.derive(name, lambda: full(y.shape[-1:], neutral, dtype=y.dtype))
        return (
            given if len(given.shape) == 1 else rewriter.derive(name, lambda v: v.flatten(), given)
        )

    return rewriter.emit(
        "layer_norm", [x, flat("weight", weight, 1), flat("bias", bias, 0)], y, eps=eps
    )
