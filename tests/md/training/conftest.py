import pytest

from tenon.cli import main
from tenon.md.training import series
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
    """Series stand for the embedding nets even in batches too small to gain by it."""
    monkeypatch.setattr(series, "_NEIGHBOUR_PASSES", 2000)
    monkeypatch.setattr(series, "_OVERHEAD", 0)


@pytest.fixture
def md(capsys):
    """Runs `tenon md`, which must end with `status`, and gives what it printed."""

    def run(*arguments, status=0):
        try:
            found = main(["md", *map(str, arguments)])
        except SystemExit as stop:
            found = stop.code
        out, errors = capsys.readouterr()
        assert found == status, out + errors
        return errors if status in (1, 2) else out

    return run
