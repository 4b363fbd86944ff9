from pathlib import Path

import pytest

import tenon as tn
from tests.capi.building import EXAMPLES, build_plugin

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    sources = {"cubes": EXAMPLES / "plugin" / "cube.c", "samples": HERE / "samples.c"}
    return {name: build_plugin(path, folder / f"lib{name}.so") for name, path in sources.items()}


@pytest.fixture(scope="session")
def cubes(libraries):
    return tn.load_plugin(libraries["cubes"])


@pytest.fixture(scope="session")
def samples(libraries):
    return tn.load_plugin(libraries["samples"])


@pytest.fixture
def variant(tmp_path):
    """A function that builds variable.c with a given plug-in name and other macros."""

    def build(name, **macros):
        flags = [f"-D{key}={value}" for key, value in {"NAME": f'"{name}"', **macros}.items()]
        library = tmp_path / f"lib{name}{len(list(tmp_path.iterdir()))}.so"
        return build_plugin(HERE / "variable.c", library, *flags)

    return build
