"""Ctrl-C ends a long run before its end, and the model runs again afterwards."""

import contextlib

import numpy as np
import pytest

import tenon as tn
from tenon.ops.control import loop

SPECS = {"x": tn.Spec(("n", "n")), "index": tn.Spec((1,), tn.int64)}


def long_chain(x, index):
    y = x
    for _ in range(200):
        y = y @ x
    return y[index]


def endless_loop(x, index):
    """It goes on for as long as the index is not 0."""
    go_on = index[0] != 0
    return loop(lambda _, carried: (go_on, [carried[0] * 1], []), [x], None, go_on)[0][0][index]


def served(function, path):
    tn.export(function, path, SPECS, ["y"])
    predictor = tn.inference.Predictor(path)
    return lambda *inputs: predictor.run(dict(zip(SPECS, inputs, strict=True)))["y"]


@pytest.mark.parametrize("function", [long_chain, endless_loop])
@pytest.mark.parametrize("way", ["eager", "compiled", "served"])
def test_a_run_is_cut_short(function, way, press_ctrl_c, tmp_path):
    run = tn.compile(function) if way == "compiled" else function
    run = served(function, tmp_path / "m") if way == "served" else run
    small, large = (tn.eye(2), tn.tensor([0])), (tn.eye(1000), tn.tensor([9999]))
    run(*small)
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt) as caught:
        run(*large)
    # A run that came to its last op would be making an error of the index.
    assert "from_runtime" not in [entry.name for entry in caught.traceback]
    assert np.asarray(run(*small)).tolist() == [[1, 0]]


def test_ctrl_c_in_a_kernel_that_then_fails(press_ctrl_c):
    x, index = tn.ones(4), tn.zeros(1_000_000, dtype=tn.int64)
    x.index_select(0, index)
    index[-1] = 4

    def fail_for_ever():
        while True:
            with contextlib.suppress(IndexError):
                x.index_select(0, index)

    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        fail_for_ever()
