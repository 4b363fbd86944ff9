"""`tenon.load` on the files of `paddle.save`. Paddle 3.2.2 wrote those in `foreign/`."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

FOREIGN = Path(__file__).with_name("foreign")


def load(value):
    return tn.load(io.BytesIO(pickle.dumps(value, 2)))


def test_a_state_dict_with_bfloat16():
    state = tn.load(FOREIGN / "linear.pdparams")
    assert list(state) == ["weight", "bias", "half", "epoch"]
    assert state["weight"].add_(1).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (state["half"].dtype, state["half"].tolist()) == (tn.bfloat16, [1.5, -2])
    assert state["epoch"] == 3


def test_nested_tensors_and_the_call_of_eval():
    assert b"eval" in (FOREIGN / "nested.pdopt").read_bytes()
    state = tn.load(FOREIGN / "nested.pdopt")
    assert state["optimizer"]["linear_0.b_0_velocity_0"].equal(tn.ones(3))
    assert state["optimizer"]["LR_Scheduler"] == {"last_epoch": 0, "last_lr": 0.5}
    assert state["dense"].equal(tn.tensor([4, 5]))
    assert repr(state["history"]) == "[np.float64(0.25), array([0, 1])]"


def test_any_other_call_of_eval_is_refused(tmp_path):
    class Evaluated:
        def __reduce__(self):
            return eval, (f"open({str(tmp_path / 'made')!r}, 'w')", {"data": np.ones(1)})

    with pytest.raises(tn.ModelFileError, match=r"obj\['a'\] is a pickled call of eval"):
        load({"a": Evaluated()})
    assert not (tmp_path / "made").exists()


def test_the_slices_of_a_large_array_are_joined():
    state = {"w@@.0": np.arange(4), "w@@.1": np.arange(4, 6)}
    state["UnpackBigParamInfor@@"] = {"w": {"OriginShape": (2, 3), "slices": list(state)}}
    (weight,) = load(state | {"StructuredToParameterName@@": {"w": "w_0"}}).values()
    assert weight.equal(tn.arange(6).reshape(2, 3))


def test_without_a_name_table_uint16_is_not_taken_for_bfloat16():
    state = load({"w": np.ones(2, "f4"), "counts": np.ones(2, "u2")})
    assert state["w"].equal(tn.ones(2))
    assert state["counts"].dtype == np.uint16
