"""`tn.trace` builds a graph without changing anything, and explains what it cannot trace."""

import re

import pytest

import tenon as tn

F = tn.nn.functional


def test_a_graph_prints_as_text_and_as_graphviz():
    model = tn.nn.Sequential(tn.nn.Conv2d(3, 4, 3, stride=2), tn.nn.ReLU())
    graph = tn.trace(model, tn.Spec(("batch", 3, "height", 9)))
    assert "input: float32[batch, 3, height, 9]" in str(graph)
    assert (
        "0: float32[batch, 4, ((height + 1) // 2) - 1, 4] = conv2d(input, 0.weight, 0.bias"
        in str(graph)
    )
    dot = graph.dot()
    assert dot.startswith("digraph")
    assert re.findall(r'n\d+ \[label="([^"]+)", shape=box', dot) == ["conv2d", "relu"]
    assert dot.count("->") == 5


def test_names_are_escaped_in_graphviz():
    model = tn.nn.ModuleDict({'a"];<b>\\': tn.nn.Linear(1, 1)})
    model.forward = lambda x: next(model.children())(x)
    assert r'label="a\"];<b>\\.weight"' in tn.trace(model, tn.ones(1, 1)).dot()


def test_tracing_changes_nothing():
    model = tn.nn.Sequential(tn.nn.Linear(3, 3), tn.nn.BatchNorm1d(3), tn.nn.Dropout())
    optimizer, x = tn.optim.Adam(model.parameters()), tn.randn(4, 3)
    before = [t.clone() for t in (x, tn.get_rng_state(), *model.state_dict().values())]

    def step(x):
        model(x.add_(1)).sum().backward()
        optimizer.step()

    assert "adam_update" in str(tn.trace(step, x))
    after = (x, tn.get_rng_state(), *model.state_dict().values())
    assert all(map(tn.equal, before, after))
    assert all(p.grad is None for p in model.parameters())
    assert not any(t.any() for state in optimizer.state.values() for t in state.values())


WEIGHT = tn.ones(1)


def branches(x):
    if x.sum() > 0:
        return x
    return -x


@pytest.mark.parametrize("tool", [tn.trace, lambda f, x: tn.compile(f)(x)])
@pytest.mark.parametrize(
    ("function", "text"),
    [
        (branches, "if x.sum() > 0:"),
        (lambda x: x * x.max().item(), "x.max().item()"),
        (lambda x: x if WEIGHT else -x, "x if WEIGHT"),
        (lambda x: tn.tensor(x.numpy()), "x.numpy()"),
        (lambda x: x * len(x[x > 0]), "len(x[x > 0])"),
        (lambda x: [x, x][x.argmax()], "x.argmax()"),
    ],
)
def test_reading_a_traced_value_points_at_the_users_line(tool, function, text):
    with pytest.raises(tn.TraceError, match=rf"test_trace\.py:\d+ \(`.*{re.escape(text)}"):
        tool(function, tn.ones(2))
    assert (tn.ones(2) + 1).tolist() == [2, 2]


def test_a_literal_may_be_read_and_a_traced_tensor_printed(capsys):
    def function(x):
        print(x)
        return x * tn.arange(4).sum().item()

    assert tn.compile(function)(tn.ones(2)).tolist() == [6, 6]
    assert capsys.readouterr().out == "traced(float32[x_0])\n"


def test_a_dynamic_dimension_that_python_needs_points_at_the_users_line():
    with pytest.raises(tn.TraceError, match=r"'batch' is dynamic, but .*test_trace\.py:\d+"):
        tn.trace(lambda x: sum(x[i] for i in range(x.shape[0])), tn.Spec(("batch", 2)))


def test_tensors_from_outside_that_overlap_are_not_written():
    whole = tn.zeros(4)
    part = whole[:2]
    with pytest.raises(tn.TraceError, match="overlaps another"):
        tn.trace(lambda x: part.add_(x) + whole[1:3], tn.ones(2))
