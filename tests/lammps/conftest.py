import pytest

from tests.lammps.running import TENON, lammps


@pytest.fixture(scope="package", autouse=True)
def first_start(tmp_path_factory):
    """Starts two ranks at once on an empty cache, which later tests reuse. Yields their output."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caché of tenon")))
        folder = tmp_path_factory.mktemp("first")
        yield lammps(folder, script="print started", ranks=2, program=TENON)
