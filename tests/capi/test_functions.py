"""The functions of <tenon/tenon.h>, called through ctypes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_int64, c_void_p

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon as tn
from tenon.core.dtypes import DTYPES
from tests.capi import runner
from tests.capi.building import ROOT
from tests.capi.runner import CError, DLTensor, call, created, library, output, ports, run_from_c
from tests.runtime.test_files import small_graph


@pytest.fixture
def model(path):
    with created("model_load", path, None) as model:
        yield model


@pytest.fixture
def session(model):
    with created("session_create", model) as session:
        yield session


def random_rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3), np.float32)


def run(session, x):
    call("session_set_input", session, "x", byref(DLTensor.on(x)))
    call("session_run", session)
    return output(session, "y").copy()


def assert_fails(code, message, name, *arguments):
    with pytest.raises(CError, match=message) as caught:
        call(name, *arguments)
    assert caught.value.code == code


def test_a_model_describes_itself(model):
    for side, name, shape in [("input", "x", [-1, 3]), ("output", "y", [-1, 4])]:
        ((found, spec),) = ports(model, side).items()
        assert (found, spec.dtype, spec.shape[: spec.ndim]) == (name, np.float32, shape)
        call(f"model_{side}", model, 0, None, None)
        for index in (-1, 1):
            assert_fails(
                runner.ARGUMENT, f"index is {index}", f"model_{side}", model, index, None, None
            )


def test_a_model_gives_its_metadata(tmp_path):
    path = small_graph().save(tmp_path / "m.tenon", author="Zoë", note="")
    with created("model_load", path, None) as model:
        for key, text in [("author", "Zoë".encode()), ("note", b""), ("absent", None)]:
            call("model_metadata", model, key, byref(value := c_char_p(b"unset")))
            assert value.value == text
        for arguments in [
            (None, "note", byref(value)),
            (model, None, byref(value)),
            (model, "note", None),
        ]:
            with pytest.raises(CError, match="NULL") as caught:
                call("model_metadata", *arguments)
            assert caught.value.code == runner.ARGUMENT


def test_inputs_may_have_any_strides(session, expect):
    x = random_rows(8)
    for view in (x, x[::-2], x[:, ::-1], x[:3].T, np.broadcast_to(x[0], (5, 3)), x[:1], x[:0]):
        assert_allclose(run(session, view), expect(view), atol=1e-5)


def test_an_input_is_read_in_place_from_its_byte_offset(session, expect):
    x = random_rows(3)
    value = DLTensor.on(x[:2])
    value.byte_offset, value.strides = 12, None
    call("session_set_input", session, "x", byref(value))
    value.shape[0] = 99
    for _ in range(2):
        x += 1
        call("session_run", session)
        assert_allclose(output(session, "y").copy(), expect(x[1:]), atol=1e-5)


def test_outputs_are_row_major(tmp_path):
    conv, x = tn.nn.Conv2d(3, 8, 3), tn.randn(2, 3, 6, 7)

    def function(x):
        y = conv(x)
        return y, y.transpose(1, 3), y.reshape(2, -1)

    tn.export(function, tmp_path / "m.tenon", inputs={"x": tn.Spec((2, 3, 6, 7), tn.float32)})
    results = run_from_c(tmp_path / "m.tenon", {"x": x.numpy()})
    for result, expected in zip(results.values(), function(x), strict=True):
        assert_allclose(result, expected.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_every_dtype_passes_through_the_api(dtype, tmp_path):
    x = np.arange(6).reshape(2, 3).astype(dtype.numpy)
    tn.export(lambda x: x.T, tmp_path / "m.tenon", inputs={"x": tn.Spec((2, 3), dtype)})
    assert_array_equal(run_from_c(tmp_path / "m.tenon", {"x": x})["output_0"], x.T, strict=True)


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"data": None}, runner.ARGUMENT, "data is NULL"),
        ({"byte_offset": 1}, runner.ARGUMENT, "misaligned"),
        ({"device_type": 2}, runner.ARGUMENT, "not on the CPU"),
        ({"ndim": -1}, runner.ARGUMENT, "ndim"),
        ({"ndim": 33}, runner.ARGUMENT, "ndim"),
        ({"shape": None}, runner.ARGUMENT, "shape is NULL"),
        ({"strides": (c_int64 * 2)(-(2**63), 1)}, runner.ARGUMENT, "strides are too large"),
        ({"shape": (c_int64 * 2)(-2, 3)}, runner.SHAPE, "a size is -2"),
        ({"shape": (c_int64 * 2)(2**62, 3)}, runner.SHAPE, "too large"),
        ({"shape": (c_int64 * 2)(2, 2)}, runner.SHAPE, r"batch, 3"),
        ({"ndim": 1}, runner.SHAPE, r"batch, 3"),
        ({"code": 0}, runner.DTYPE, "float32"),
        ({"code": 5}, runner.DTYPE, "not one that Tenon supports"),
        ({"lanes": 4}, runner.DTYPE, "not one that Tenon supports"),
    ],
)
def test_a_bad_tensor_is_refused_and_unsets_the_input(fields, code, message, session, expect):
    run(session, x := random_rows(2))
    value = DLTensor.on(x)
    for name, field in fields.items():
        setattr(value, name, field)
    assert_fails(code, f"'x'.*{message}", "session_set_input", session, "x", byref(value))
    assert_fails(runner.ARGUMENT, "input 'x' is not set", "session_run", session)
    assert_fails(runner.ARGUMENT, "no outputs", "session_output", session, "y", byref(DLTensor()))
    assert_allclose(run(session, x), expect(x), atol=1e-5)


def test_the_error_for_an_unknown_name_lists_the_known_ones(session):
    assert_fails(runner.ARGUMENT, r"image.*\bx\b", "session_set_input", session, "image", None)
    assert_fails(
        runner.ARGUMENT, r"logits.*\by\b", "session_output", session, "logits", byref(DLTensor())
    )


def test_each_null_argument_is_an_error(path, model, session):
    x, handle, number = random_rows(1), byref(c_void_p()), byref(c_int())
    run(session, x)
    # Each function's arguments, and the indices of the arguments that must not be NULL.
    for name, arguments, required in [
        ("load_plugin", [path], [0]),
        ("config_create", [handle], [0]),
        ("config_set_threads", [None, 1], [0]),
        ("config_set_use_onednn", [None, 1], [0]),
        ("model_load", [path, None, handle], [0, 2]),
        ("model_threads", [model, number], [0, 1]),
        ("model_input_count", [model, number], [0, 1]),
        ("model_output_count", [model, number], [0, 1]),
        ("model_input", [model, 0, None, None], [0]),
        ("model_output", [model, 0, None, None], [0]),
        ("session_create", [model, handle], [0, 1]),
        ("session_run", [session], [0]),
        ("session_output", [session, "y", byref(DLTensor())], [0, 1, 2]),
        ("session_set_input", [session, "x", byref(DLTensor.on(x))], [0, 1, 2]),
        ("session_release_memory", [session], [0]),
    ]:
        for index in required:
            given = [*arguments[:index], None, *arguments[index + 1 :]]
            assert_fails(runner.ARGUMENT, "is NULL", name, *given)
    for name in ("config", "model", "session"):
        getattr(library(), f"tenon_{name}_free")(None)


def test_a_bad_file_is_named_and_gives_no_model(path, tmp_path):
    (tmp_path / "short.tenon").write_bytes(path.read_bytes()[:-5])
    for name in ("short.tenon", "absent.tenon"):
        assert_fails(
            runner.MODEL_FILE, name, "model_load", tmp_path / name, None, byref(m := c_void_p(1))
        )
        assert m.value is None


def test_an_index_out_of_range_is_a_run_error(tmp_path):
    table, inputs = tn.randn(4), {"i": tn.Spec((1,), tn.int64)}
    tn.export(lambda i: table[i], tmp_path / "m.tenon", inputs=inputs)
    with pytest.raises(CError, match="9") as caught:
        run_from_c(tmp_path / "m.tenon", {"i": np.array([9])})
    assert caught.value.code == runner.RUN


def test_a_session_runs_after_its_model_is_freed_and_its_memory_released(path, expect):
    with created("model_load", path, None) as model:
        call("session_create", model, byref(session := c_void_p()))
    run(session, x := random_rows(5))
    call("session_release_memory", session)
    assert_fails(runner.ARGUMENT, "no outputs", "session_output", session, "y", byref(DLTensor()))
    call("session_run", session)
    assert_allclose(output(session, "y").copy(), expect(x), atol=1e-5)
    library().tenon_session_free(session)


def test_eight_threads_each_have_a_session_and_an_error(model, expect):
    def serve(index):
        with created("session_create", model) as session:
            assert_fails(
                runner.ARGUMENT, f"name{index}", "session_set_input", session, f"name{index}", None
            )
            for step in range(30):
                x = random_rows(1 + index + step % 3, seed=step)
                assert_allclose(run(session, x), expect(x), atol=1e-5)
        return library().tenon_last_error().decode()

    with ThreadPoolExecutor(8) as pool:
        assert all(f"name{i}" in message for i, message in enumerate(pool.map(serve, range(8))))


def test_a_config_overrides_the_environment(path, monkeypatch, expect):
    for variable in ("TENON_USE_ONEDNN", "TENON_THREADS"):
        monkeypatch.setenv(variable, "lots")
        assert_fails(
            runner.ARGUMENT, f"{variable} is 'lots'", "model_load", path, None, byref(c_void_p())
        )
    with created("config_create") as config:
        for threads in (0, 1025):
            assert_fails(
                runner.ARGUMENT, f"threads is {threads}", "config_set_threads", config, threads
            )
        call("config_set_threads", config, 3)
        call("config_set_use_onednn", config, 0)
        with created("model_load", path, config) as model, created("session_create", model) as s:
            call("model_threads", model, byref(threads := c_int()))
            assert threads.value == 3
            assert_allclose(run(s, random_rows(2)), expect(random_rows(2)), atol=1e-5)


@pytest.mark.parametrize(
    ("variables", "pinned"),
    [({}, False), ({}, True), ({"OMP_NUM_THREADS": "1,4"}, False), ({"TENON_THREADS": " 5"}, True)],
)
def test_the_default_thread_count_is_the_same_in_c_and_python(variables, pinned, path):
    code = f"""
import ctypes, os, sys
if {pinned}: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import tenon
from tests.capi.runner import call, created
with created("model_load", sys.argv[1], None) as model:
    call("model_threads", model, ctypes.byref(threads := ctypes.c_int()))
print(threads.value, tenon.get_num_threads())
"""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("THREADS")} | variables
    command = [sys.executable, "-c", code, path]
    in_c, in_python = subprocess.check_output(command, env=environment, cwd=ROOT).split()
    assert in_c == in_python
