import pytest

from tests.lammps.running import lammps


@pytest.fixture(scope="package", autouse=True)
def first_start(tmp_path_factory):
    """The output of two ranks that start at once with an empty cache, which the tests then use."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caché of tenon")))
        yield lammps(tmp_path_factory.mktemp("first"), script="print started", ranks=2)
