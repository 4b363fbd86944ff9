import functools

import pytest

from tenon.cli import main
from tenon.md.descriptors import embeddings
from tests.md.training.samples import write_systems


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with the sample systems under data/."""
    (tmp_path / "café runs").mkdir()
    monkeypatch.chdir(tmp_path / "café runs")
    write_systems()
    return tmp_path / "café runs"


@pytest.fixture
def with_series(monkeypatch):
    """Forces Chebyshev series even on batches that are too small to benefit from them."""
    monkeypatch.setattr(embeddings, "_PASSES_PER_NEIGHBOUR", 2000)
    monkeypatch.setattr(embeddings, "_OVERHEAD_PER_NET", 0)


@pytest.fixture
def tenon(capsys):
    """Runs `tenon`, asserts that it exits with `status`, and returns what it printed."""

    def run(*arguments, status=0):
        try:
            actual = main([*map(str, arguments)])
        except SystemExit as stop:
            actual = stop.code
        out, errors = capsys.readouterr()
        assert actual == status, out + errors
        return errors if status in (1, 2) or arguments[0] == "dp" else out

    return run


@pytest.fixture
def md(tenon):
    return functools.partial(tenon, "md")


@pytest.fixture
def dp(tenon):
    return functools.partial(tenon, "dp")
