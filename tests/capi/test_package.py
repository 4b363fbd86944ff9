"""The installed library, headers and CMake package, as a C or C++ program uses them."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.cli import main
from tenon.core import install_paths
from tests.capi.building import EXAMPLES, ROOT, STRICT, build_with_cmake, run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The CMake package, in a copy of the installed files that has no Python beside it."""
    source, root = install_paths.HEADERS.parent, tmp_path_factory.mktemp("moved")
    for name in ("include", "lib"):
        shutil.copytree(source / name, root / name)
    for library in source.glob("libdnnl*"):
        (root / library.name).symlink_to(library)
    return root / install_paths.CMAKE_PACKAGE.relative_to(source)


@pytest.fixture(scope="module")
def programs(package, tmp_path_factory):
    return build_with_cmake(EXAMPLES / "c", tmp_path_factory.mktemp("programs"), package)


def run_isolated(*command):
    """Run a program with no environment, so that only its RPATH finds the libraries."""
    return subprocess.run(command, env={}, capture_output=True, text=True)


def test_the_c_example(programs, path, expect):
    printed = np.array(run_isolated(programs / "predict", path).stdout.split(), float)
    assert_allclose(printed, expect(np.arange(1, 7).reshape(2, 3)).ravel(), atol=1e-5)


def test_the_cpp_example(programs, path, expect):
    lines = run_isolated(programs / "serve", path).stdout.splitlines()
    assert lines[:2] == ["input x", "output y"]
    expected = expect(np.ones(3)).sum() * np.arange(1, 9)
    assert_allclose(np.array(lines[2:], float), expected, rtol=1e-4)
    failed = run_isolated(programs / "serve", "absent.tenon")
    assert (failed.returncode, failed.stderr[:20]) == (1, "serve: absent.tenon:")


def test_the_example_plugin_goes_from_python_to_c(programs, package, tmp_path):
    library = build_with_cmake(EXAMPLES / "plugin", tmp_path / "build", package) / "libcubes.so"
    assert "libtenon" not in run("readelf", "-d", library)
    # Another process exports, since this one may have loaded another build of the plug-in.
    code = (
        "import sys, tenon as tn; cube = tn.load_plugin(sys.argv[1]).cube; "
        "tn.export(cube, sys.argv[2], inputs={'x': tn.Spec(('n', 3), tn.float32)}, outputs=['y'])"
    )
    run(sys.executable, "-c", code, library, model := tmp_path / "cube.tenon")
    assert run_isolated(programs / "predict", model, library).stdout.split() == [
        str(n**3) for n in range(1, 7)
    ]
    failed = run_isolated(programs / "predict", model)
    assert failed.returncode == 1
    assert all(word in failed.stderr for word in ("cube.tenon", "cubes", "tenon_load_plugin"))


def test_the_library_exports_what_its_header_declares_and_no_more():
    header = (install_paths.HEADERS / "tenon" / "tenon.h").read_text()
    declared = set(re.findall(r"^TENON_EXPORT [^(]*?(\w+)\(", header, re.MULTILINE))
    listed = run("nm", "--dynamic", "--defined-only", install_paths.LIBRARY)
    exported = {line.split()[-1] for line in listed.splitlines()}
    released = set(re.findall(r"\b(tenon_\w+)\(", (HERE / "released_abi.c").read_text()))
    assert exported == declared == released - {"tenon_plugin_entry"}


def test_the_headers_keep_the_released_abi():
    assert run("cc", "-std=c11", *STRICT, "-fsyntax-only", HERE / "released_abi.c") == ""


def test_the_library_needs_no_python_and_finds_the_bundled_onednn(tmp_path, monkeypatch):
    (tmp_path / "libdnnl.so.3").symlink_to(install_paths.LIBRARY)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    found = dict(re.findall(r"(\S+) => (\S+)", run("ldd", install_paths.LIBRARY)))
    assert not [name for name, path in found.items() if "python" in name or path == "not"]
    assert not re.search(
        r" _?Py", run("nm", "--dynamic", "--undefined-only", install_paths.LIBRARY)
    )
    for bundled in install_paths.HEADERS.parent.glob("libdnnl*"):
        assert bundled.samefile(found[bundled.name])


@pytest.mark.parametrize("order", [1, -1], ids=["tenon first", "dlpack first"])
@pytest.mark.parametrize("is_on_path", [False, True])
def test_the_headers_compile_together_with_the_real_dlpack(order, is_on_path, tmp_path):
    torch = importlib.util.find_spec("torch")
    real = Path(torch.origin).parent / "include" / "ATen" / "dlpack.h"
    includes = ["#include <tenon/plugin.h>", f'#include "{real}"'][::order]
    uses = ["DLManagedTensorVersioned managed;", "char sized[sizeof(DLTensor) == 48 ? 1 : -1];"]
    # Only the real header defines this constant.
    uses += ["int code = kDLFloat8_e5m2;"] * (is_on_path or order == -1)
    (source := tmp_path / "both.c").write_text("\n".join([*includes, *uses, ""]))
    flags = [*STRICT, "-fsyntax-only", *[f"-I{real.parents[1]}"] * is_on_path]
    assert run("cc", "-std=c99", *flags, source) == ""
    assert run("c++", "-std=c++11", "-xc++", *flags, source) == ""


def test_info_shows_the_paths_of_the_headers_and_the_library(capsys):
    assert main(["info"]) == 0
    facts = dict(re.findall(r"(?m)^(C.*?)  +(.*)", capsys.readouterr().out))
    for header in (ROOT / "include" / "tenon").iterdir():
        assert Path(facts["C headers"], "tenon", header.name).read_text() == header.read_text()
    assert Path(facts["C library"]).is_file()
    version = Path(facts["CMake package"], "tenon-config-version.cmake").read_text()
    assert f'"{tn.__version__}"' in version
