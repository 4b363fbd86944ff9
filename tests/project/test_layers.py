"""Imports and includes go one way."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = """
    _runtime core dispatch ops autograd graph passes linalg nn importers io inference
    optim utils cuda distributed onnx vision md testing cli __main__
"""
FOLDERS = "base kernel backends plugin format plan exec capi bindings"


def imported(path):
    """The names of what a module imports when it runs."""
    nodes = [ast.parse(path.read_text())]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)):
            nodes += ast.iter_child_nodes(node)


def test_a_package_imports_only_those_before_it():
    order, source = PACKAGES.split(), ROOT / "src" / "tenon"
    for path in set(source.rglob("*.py")) - {source / "__init__.py"}:
        own = order.index(path.relative_to(source).parts[0].removesuffix(".py"))
        for first, second, *_ in (f"{name}.".split(".") for name in imported(path)):
            assert first not in ("torch", "tests", "benchmarks"), path
            if first == "tenon" and second not in ("", "__version__"):
                assert second in order[: own + 1], f"{path} imports tenon.{second}"


def test_a_folder_of_the_runtime_includes_only_those_before_it():
    order = FOLDERS.split()
    for path in (p for pattern in ("*.cpp", "*.h") for p in (ROOT / "runtime").rglob(pattern)):
        folder, inner, *_ = path.relative_to(ROOT / "runtime").parts
        for other, part in re.findall(r'#include "(\w+)/(\w+)', path.read_text()):
            assert order.index(other) <= order.index(folder), path
            assert other != "backends" or part == inner, path


def test_importing_tenon_loads_no_optional_dependency():
    code = "import sys, tenon; tenon.nn, tenon.optim, tenon.vision.resnet18; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"PIL", "huggingface_hub", "torch", "safetensors", "ml_dtypes"} & set(loaded)


def test_the_importers_need_no_extra_and_load_no_front_end():
    code = (
        "import sys, tenon; print(*sys.modules)\n"
        "import pkgutil, importlib\n"
        "for found in pkgutil.walk_packages(tenon.importers.__path__, 'tenon.importers.'):\n"
        "    importlib.import_module(found.name)\n"
        "tenon.inference.Predictor; print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    at_import, at_end = (set(line.split()) for line in output.splitlines())
    assert not {"tenon.importers.model", "tenon.inference", "tenon.nn"} & at_import
    assert "tenon.importers.lowering.resize" in at_end
    assert not {"onnx", "tenon.onnx", "google.protobuf"} & at_end
