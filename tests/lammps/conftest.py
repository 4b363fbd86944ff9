import pytest

from tests.lammps.running import TENON, lammps


@pytest.fixture(scope="package", autouse=True)
def first_start(tmp_path_factory):
    """The output of two ranks that start at once with an empty cache, which the tests then use."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caché of tenon")))
        folder = tmp_path_factory.mktemp("first")
        yield lammps(folder, script="print started", ranks=2, program=TENON)
