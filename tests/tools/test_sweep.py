"""A slice of the differential sweep, and proof that the sweep reports each type of fault."""

import re
import subprocess
import sys
from pathlib import Path

from tenon import _runtime

# Runs the sweep with `F.linear` replaced by a function that fails in another way in each case.
WITH_FAULTY_LINEAR = """
import os, signal, sys, warnings
import tenon as tn
from tools.sweep import __main__ as sweep

linear, check_case = tn.nn.functional.linear, sweep.check_case
seeds = [seed for seed in range(1000) if sweep.family_of(seed) == "linear"]
faults = [
    lambda y: y * 1.1,
    lambda y: warnings.warn("a spot check failed", RuntimeWarning) or y,
    lambda y: os.kill(os.getpid(), signal.SIGKILL),
    lambda y: y[y.shape[0]],
    lambda y: y,
]

def check_faulty_case(case):
    fault = faults[seeds.index(case.seed)]
    case.problem.compiled = False
    tn.nn.functional.linear = lambda *operands: fault(linear(*operands))
    return check_case(case)

sweep.check_case = check_faulty_case
sys.exit(sweep.main())
"""


def run_python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


def test_kernels_match_float64_at_real_sizes():
    result = run_python("-m", "tools.sweep", "--cases", "150")
    assert result.returncode == 0, result.stdout + result.stderr

    ran = set(re.findall(r"^(\S+) +(native|onednn) ", result.stdout, re.MULTILINE))
    on_both = ["conv2d", "conv_transpose2d", "conv2d_weight_gradient", "matmul", "linear"]
    on_native = ["bottleneck", "attention", "softmax", "layer_norm", "batch_norm_backward"]
    on_native += ["quantized_conv2d", "quantized_linear", "linear_4bit"]
    assert ran >= {(op, "native") for op in on_both + on_native}
    if _runtime.kernel_names(_runtime.Backend.onednn):
        assert ran >= {(op, "onednn") for op in on_both}


def test_a_wrong_result_a_warning_a_crash_and_an_exception_are_each_reported():
    result = run_python("-c", WITH_FAULTY_LINEAR, "--only", "linear", "--cases", "5")
    assert result.returncode == 1, result.stdout + result.stderr

    failures = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    symptoms = ["the output is off by", "warned: a spot check failed", "crashed", "raised"]
    for line, symptom in zip(failures, symptoms, strict=True):
        assert re.search(r"python -m tools.sweep --seed \d+ --cases 1  # ", line)
        assert symptom in line
    assert re.search(r"^5 cases .*: 4 failed", result.stdout, re.MULTILINE)
