"""The interface of `paddle.inference`, directly and under `tenon exec`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tenon as tn
from tests.paddle.saved_models import assert_matches, recorded_runs, unpack_model

PROGRAM = """
import sys
import numpy as np
import paddle
from paddle import inference
from paddle.inference import Config, PrecisionType

config = Config(*sys.argv[1:])
config.disable_gpu()
config.enable_memory_optim()
config.delete_pass("conv_bn_fuse_pass")
config.pass_builder().delete_pass("fc_fuse_pass")
config.switch_use_feed_fetch_ops(False)
for _ in range(2):
    predictor = inference.create_predictor(config)
predictor.get_input_handle("x").copy_from_cpu(-np.ones((1, 1, 4), np.float32))
predictor.run()
print(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().tolist())
"""


@pytest.fixture
def config(tmp_path):
    program = unpack_model("branch.json", tmp_path)
    return tn.paddle.Config(str(program), str(program.with_suffix(".pdiparams")))


def test_handles_carry_inputs_and_outputs_and_a_clone_has_its_own(config):
    predictor = tn.paddle.create_predictor(config)
    x = predictor.get_input_handle("x")
    handles = {name: predictor.get_output_handle(name) for name in predictor.get_output_names()}
    assert (predictor.get_input_names(), x.shape()) == (["x"], [-1, -1, 4])
    for inputs, answers in recorded_runs("branch.json"):
        x.reshape(inputs["x"].shape)
        x.copy_from_cpu(inputs["x"])
        predictor.clone().run([-inputs["x"]])
        inputs["x"][:] = 0
        assert predictor.run() is True
        assert_matches({name: y.copy_to_cpu() for name, y in handles.items()}, answers)


def test_mistakes_name_their_remedy(config):
    predictor = tn.paddle.create_predictor(config)
    with pytest.raises(tn.ArgumentError, match="copy_from_cpu"):
        predictor.run()
    with pytest.raises(tn.ArgumentError, match=r"no input 'y'. Use one of \['x'\]"):
        predictor.get_input_handle("y")
    with pytest.raises(tn.DTypeError, match="Convert it to float32"):
        predictor.run([np.ones((1, 1, 4))])
    with pytest.raises(tn.DeviceError, match="only on the CPU"):
        config.enable_use_gpu(500, 0)


def test_the_switches_reach_the_engine(config):
    config.set_cpu_math_library_num_threads(1)
    for switch, expected in [("disable_mkldnn", False), ("enable_onednn", True)]:
        getattr(config, switch)()
        options = tn.paddle.create_predictor(tn.paddle.Config(config))._engines._options
        assert (options.threads, options.use_onednn) == (1, expected)
        assert config.mkldnn_enabled() is expected


def test_declared_sizes_are_not_enforced(tmp_path):
    program = unpack_model("long_windows.json", tmp_path)
    predictor = tn.paddle.create_predictor(tn.paddle.Config(program.parent, "inference"))
    mean, _ = predictor.run([np.ones((1, 3, 7, 2), np.float32)])
    assert mean.tolist() == [[[[1]]] * 3]


def test_a_program_for_paddle_runs_under_exec(config, tmp_path):
    files = config.prog_file(), config.params_file()
    command = sys.executable, "-m", "tenon", "exec", sys.executable, "-c", PROGRAM, *files
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.stderr == f"tenon exec: Tenon runs {files[0]!r}.\n"
    # The model doubles an input whose mean is negative.
    assert result.stdout == "[[[-2.0, -2.0, -2.0, -2.0]]]\n"
