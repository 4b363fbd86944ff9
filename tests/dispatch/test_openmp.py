"""oneDNN gives wrong numbers, or hangs, if it gets fewer threads than a primitive expects."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.capi.building import find_program
from tests.needs import needs_onednn

WORKLOAD = """
import ctypes, tenon as tn
F, openmp = tn.nn.functional, ctypes.CDLL("libgomp.so.1")

def work(batch=4):
    x, w = tn.randn(batch, 16, 12, 12, requires_grad=True), tn.randn(16, 16, 3, 3).requires_grad_()
    with tn.testing.backend("onednn"), tn.flags(threads=4), tn.verify(), tn.profile() as profile:
        F.conv2d(x, w, padding=1).backward(x.detach())
        F.conv2d(x, w[:, :, :1, :1]).backward(x.detach())
        tn.randn(50 * batch, 100) @ tn.randn(100, 100)
    print(profile.events[-1].backend)
"""


def run_workload(code, **variables):
    command = [sys.executable, "-c", WORKLOAD + code]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@needs_onednn
@pytest.mark.parametrize(
    ("name", "value"),
    [("OMP_THREAD_LIMIT", "2"), ("OMP_DYNAMIC", "true"), ("OMP_MAX_ACTIVE_LEVELS", "0")],
)
def test_an_openmp_setting_that_limits_threads_does_not_change_results(name, value):
    output = run_workload("work(); print(openmp.omp_get_dynamic())", **{name: value})
    assert output == ["onednn", str(int(name == "OMP_DYNAMIC"))]


@needs_onednn
def test_kernels_run_within_the_callers_parallel_region():
    code = """
@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def region(_):
    if openmp.omp_get_thread_num() == 0:
        work(), work(3)
work()
openmp.GOMP_parallel(region, None, 2, 0)
work(3)
"""
    assert run_workload(code) == ["onednn", "native", "onednn", "onednn"]


def test_a_onednn_built_for_another_threading_runtime_is_not_used(tmp_path):
    (tmp_path / "dnnl-config.cmake").write_text("set(DNNL_CPU_RUNTIME TBB)")
    (tmp_path / "dnnl-config-version.cmake").write_text("set(PACKAGE_VERSION 3.7)")
    script = Path(__file__).parents[2] / "cmake" / "onednn.cmake"
    command = [find_program("cmake"), f"-Ddnnl_DIR={tmp_path}", "-P", script]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "is built for TBB" in " ".join(result.stderr.split())
