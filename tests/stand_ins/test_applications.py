"""Other projects' packages run unmodified under `tenon exec`, with their trained models."""

import importlib.util

import pytest

from benchmarks.end_to_end import assert_same_results, run
from benchmarks.programs import lines
from tests import needs


@pytest.fixture(scope="module")
def on_onnx_runtime():
    needs.applications()
    return run("RapidOCR", 1, with_tenon=False)[0]


# The two packages hold the same three models, as Paddle's files and as ONNX's.
@pytest.mark.parametrize("program", ["rapidocr-paddle", "RapidOCR"])
def test_ocr_reads_a_page_as_on_onnx_runtime(program, on_onnx_runtime):
    assert importlib.util.find_spec("paddle") is None
    results, notices = run(program, 1, with_tenon=True)
    assert [line.split()[:4] for line in notices.splitlines()] == [
        ["tenon", "exec:", "Tenon", "runs"]
    ] * 3
    assert_same_results(results, on_onnx_runtime)
    letters = ["".join(filter(str.isalnum, line)) for line in (*results["texts"], *lines(0))]
    assert letters[:2] == letters[2:]
