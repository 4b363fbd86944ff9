"""Threads: what a run costs on a large machine, and what other Python threads may do meanwhile."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon as tn
from tests.capi import building
from tests.needs import needs_onednn
from tests.runtime.graphs import Graph, floats, run

THREADS = 32
LAYERS = 20
IMAGES = tn.ones(4, 16, 64, 64)

WORKLOADS = f"""
import ctypes, json, resource, sys, threading, tenon as tn
from tests.runtime.graphs import layout
from tests.runtime.test_threads import IMAGES, rectifiers
counter, openmp = ctypes.CDLL(sys.argv[1]), ctypes.CDLL("libgomp.so.1")
F, results = tn.nn.functional, {{}}
tn.set_flags(threads={THREADS})

def count(name, function, warm_inputs, inputs):
    for x in 2 * warm_inputs:
        function(x)
    regions, locks = (ctypes.c_long.in_dll(counter, name) for name in ("regions", "locks"))
    regions.value = locks.value = 0
    sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    ctypes.c_int.in_dll(counter, "is_counting").value = 1
    for x in inputs:
        function(x)
    ctypes.c_int.in_dll(counter, "is_counting").value = 0
    sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - sleeps
    results[name] = dict(regions=regions.value, locks=locks.value, sleeps=sleeps)

@tn.compile
def layers(x):
    for _ in range({LAYERS}):
        x = x.cumsum(1).sin()
    return x[0]

small, large, other = tn.ones(4, 8), tn.ones(256, 256), tn.ones(264, 256)

def count_runs():
    with tn.flags(use_onednn=False):
        count("small", layers, [small], [small])
        count("large", layers, [large], [large])
        count("large_result", tn.compile(tn.sin), [large], [large])
        count("alternating", layers, [large, other], [large, other, large])
    session = rectifiers().session(threads={THREADS})
    count("onednn", lambda x: session.run([x], layout, True), [IMAGES], [IMAGES])

# On the main thread, a slow run would also pause for Python's signal handlers.
(thread := threading.Thread(target=count_runs)).start()
thread.join()

count("eager_onednn", tn.relu, [IMAGES], [IMAGES])

# Each call grows OpenMP's team while the kernel flushes denormals.
denormal = tn.full((32, 32, 1, 1), 1e-40)
for threads, use_onednn in [(2, False), (5, False), (3, True), (8, True)]:
    with tn.flags(threads=threads, use_onednn=use_onednn):
        F.conv2d(tn.ones(1, 32, 64, 64), denormal)
    halves = results.setdefault("halves", [])
    halve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: halves.append(sys.float_info.min / 2))
    openmp.GOMP_parallel(halve, None, threads, 0)
print(json.dumps(results))
"""


def rectifiers():
    """Layers that run on oneDNN, which would turn a NaN into 0."""
    g = Graph()
    x = g.input("x", list(IMAGES.shape))
    for _ in range(LAYERS):
        x = g.op("relu", [x])
    return g.returns(x)


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    library = tmp_path_factory.mktemp("threads") / "count_calls.so"
    building.run("cc", "-shared", "-fPIC", Path(__file__).with_name("count_calls.c"), "-o", library)
    preload = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    environment = os.environ | {"LD_PRELOAD": preload, "OMP_WAIT_POLICY": "passive"}
    command = [sys.executable, "-c", WORKLOADS, library]
    return json.loads(subprocess.check_output(command, env=environment, cwd=building.ROOT))


def test_a_run_without_much_work_wakes_no_thread(counts):
    assert counts["small"]["regions"] == 0


def test_native_kernels_share_one_region_after_the_first(counts):
    assert counts["large"]["regions"] == 2


def test_a_loop_wakes_only_the_threads_that_it_has_work_for(counts):
    # A region for each of the 40 kernels would put every thread to sleep at least that often.
    assert counts["large"]["sleeps"] < THREADS * LAYERS


@pytest.mark.parametrize("workload", ["small", "large", "large_result", "alternating", "onednn"])
def test_a_warm_run_takes_no_lock(counts, workload):
    assert counts[workload]["locks"] == 0


@needs_onednn
def test_watching_onednn_for_a_nan_costs_two_regions_a_run_or_one_an_eager_op(counts):
    assert counts["onednn"]["regions"] == LAYERS + 2
    assert counts["eager_onednn"]["regions"] == 2


@needs_onednn
@pytest.mark.parametrize("warm_runs", [0, 2])
@pytest.mark.parametrize("index", [0, -1])
def test_a_nan_survives_onednn_on_any_thread(warm_runs, index):
    session, x = rectifiers().session(threads=4), floats(*IMAGES.shape)
    assert {backend for _, backend, _ in session.steps([IMAGES])} == {"onednn"}
    for _ in range(warm_runs):
        assert_array_equal(run(session, x)[0], np.maximum(x, 0))
    x.flat[index] = np.nan
    for _ in range(2):
        assert_array_equal(run(session, x)[0], np.maximum(x, 0))


def test_threads_that_start_during_a_kernel_do_not_keep_its_float_mode(counts):
    assert counts["halves"] == [sys.float_info.min / 2] * (2 + 5 + 3 + 8)


def test_an_error_in_a_team_leaves_the_session_usable():
    g = Graph()
    x = g.op("neg", [g.op("neg", [g.input("x", [512, 512])])])
    g.returns(g.op("neg", [g.op("take", [x, g.input("rows", [512], "int64")], dim=0, wrap=0)]))
    session = g.session(threads=4)
    a, rows = floats(512, 512), np.arange(512)[::-1].copy()
    with pytest.raises(IndexError, match="512"):
        run(session, a, rows + 1)
    assert_array_equal(run(session, a, rows)[0], -a[rows])


@needs_onednn
def test_an_earlier_invalid_operation_on_a_worker_does_not_look_like_a_nan():
    x, weight = tn.ones(4, 8, 32, 32), tn.ones(8, 8, 1, 1)
    infinities = tn.full((256, 256), np.inf)
    fused = tn.compile(lambda x: tn.nn.functional.conv2d(x, weight).relu())
    with tn.flags(threads=4), tn.testing.backend("onednn"), tn.profile() as profile:
        assert (infinities @ tn.zeros(256, 256)).isnan().all()
        fused(x)
    assert (profile.events[-1].op, profile.events[-1].backend) == ("conv2d", "onednn")


def test_an_eager_op_keeps_an_operand_that_another_thread_replaces():
    weight, x, results = tn.ones(512, 512), tn.ones(64, 512), []
    thread = threading.Thread(target=lambda: results.extend(x @ weight for _ in range(50)))
    thread.start()
    while thread.is_alive():
        weight.data = tn.ones(512, 512)
        # This would reuse the memory of the old weight if it were free.
        tn.zeros(512, 512)
    assert [y.unique().tolist() for y in results] == [[512]] * 50
