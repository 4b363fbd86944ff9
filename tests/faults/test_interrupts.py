"""Ctrl-C interrupts a long run, and the model runs again afterwards."""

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
    """The loop never ends unless the index is 0."""
    keep_going = index[0] != 0
    return loop(lambda _, carried: (keep_going, [carried[0] * 1], []), [x], None, keep_going)[0][0][
        index
    ]


def run_with_predictor(function, path):
    tn.export(function, path, SPECS, ["y"])
    predictor = tn.inference.Predictor(path)
    return lambda *inputs: predictor.run(dict(zip(SPECS, inputs, strict=True)))["y"]


@pytest.mark.parametrize("function", [long_chain, endless_loop])
@pytest.mark.parametrize("mode", ["eager", "compiled", "predictor"])
def test_ctrl_c_interrupts_a_run(function, mode, press_ctrl_c, tmp_path):
    run = tn.compile(function) if mode == "compiled" else function
    run = run_with_predictor(function, tmp_path / "m") if mode == "predictor" else run
    small = tn.eye(2), tn.tensor([0])
    large = tn.eye(1000), tn.tensor([9999])
    run(*small)
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt) as caught:
        run(*large)
    # A run that reached its last op would be interrupted while it raises an error for the index.
    assert "from_runtime" not in [entry.name for entry in caught.traceback]
    assert np.asarray(run(*small)).tolist() == [[1, 0]]


def test_ctrl_c_in_a_kernel_that_then_fails(press_ctrl_c):
    x, index = tn.ones(4), tn.zeros(1_000_000, dtype=tn.int64)
    x.index_select(0, index)
    index[-1] = 4

    def fail_repeatedly():
        while True:
            with contextlib.suppress(IndexError):
                x.index_select(0, index)

    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        fail_repeatedly()
