"""These tests run on a stand-in for CuPy, or with TENON_TEST_GPU=1 on a real GPU."""

import os
import sys

import pytest

import tenon as tn
from tenon.core.device import gpu
from tests.cuda import stand_in


@pytest.fixture(autouse=True)
def is_real(monkeypatch):
    """Install the stand-in unless a real GPU was requested, and return whether the GPU is real."""
    if os.environ.get("TENON_TEST_GPU") == "1":
        tn.zeros(1, device="cuda")
        return True
    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(gpu, "loaded", None)
    stand_in.launches.clear()
    stand_in.downloads.clear()
    return False


@pytest.fixture
def fake(is_real):
    """The stand-in module. A test that uses this fixture is skipped on a real GPU."""
    if is_real:
        pytest.skip("this test inspects the stand-in for CuPy")
    return stand_in
