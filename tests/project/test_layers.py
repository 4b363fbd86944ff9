"""Python imports and C++ includes go only from higher layers to lower ones."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The layers of the Python package and of the runtime, lowest first.
PACKAGES = """
    _runtime core dispatch ops autograd graph passes linalg nn importers io inference
    optim distributions utils cuda distributed compat onnx paddle vision md stand_ins
    testing cli __main__
"""
FOLDERS = "base kernel backends plugin format plan exec capi bindings"
IMPORT_FUNCTIONS = ("import_module", "__import__", "require", "find_spec")


def runtime_nodes(source):
    """Every syntax node of a module, except those under `if TYPE_CHECKING`."""
    nodes = [ast.parse(source)]
    for node in nodes:
        if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)):
            yield node
            nodes += ast.iter_child_nodes(node)


def module_name_argument(node):
    """The expression that names a module, if `node` imports one or looks one up by its name."""
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "sys.modules":
        return node.slice
    if isinstance(node, ast.Call) and node.args:
        function = ast.unparse(node.func)
        if function == "sys.modules.get" or function.split(".")[-1] in IMPORT_FUNCTIONS:
            return node.args[0]
    return None


def imported_names(source):
    """The dotted names that a module reaches when it runs: by statement, by string or lazily."""
    for node in runtime_nodes(source):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "tenon":
            yield f"tenon.{node.attr}"
        elif argument := module_name_argument(node):
            # A computed package name, as in f"tenon.{name}", is kept so that the check refuses it.
            yield from re.findall(r"'(tenon\.[\w.{}]+)", ast.unparse(argument))


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from tenon.cuda import backend",
        "importlib.import_module('tenon.cuda.backend')",
        "import_module(f'tenon.cuda.{name}')",
        "__import__('tenon.cuda')",
        "sys.modules['tenon.cuda']",
        "sys.modules.get('tenon.cuda')",
        "tenon.cuda.is_available()",
    ],
)
def test_an_import_is_found_however_it_is_spelled(source):
    assert [name.split(".")[1] for name in imported_names(source)] == ["cuda"]


def test_a_package_imports_only_lower_packages():
    layers = PACKAGES.split()
    package = ROOT / "src" / "tenon"
    # The top-level module is above every layer.
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own_layer = layers.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for name in imported_names(path.read_text()):
            top, subpackage, *_ = f"{name}.".split(".")
            assert top not in ("torch", "tests", "benchmarks"), path
            if top == "tenon" and subpackage not in ("", "__file__", "__version__"):
                assert subpackage in layers[: own_layer + 1], f"{path} imports tenon.{subpackage}"


def test_a_runtime_folder_includes_only_lower_folders():
    layers = FOLDERS.split()
    runtime = ROOT / "runtime"
    for path in [*runtime.rglob("*.cpp"), *runtime.rglob("*.h")]:
        folder, subfolder, *_ = path.relative_to(runtime).parts
        for included, included_subfolder in re.findall(r'#include "(\w+)/(\w+)', path.read_text()):
            assert layers.index(included) <= layers.index(folder), path
            # One backend may not include another.
            assert included != "backends" or included_subfolder == subfolder, path


def test_importing_tenon_loads_no_optional_dependency():
    code = "import sys, tenon; tenon.nn, tenon.optim, tenon.vision.resnet18; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"PIL", "huggingface_hub", "torch", "safetensors", "ml_dtypes"} & set(loaded)


def test_the_command_loads_neither_the_potentials_nor_their_plug_in():
    code = "import sys, tenon.cli; tenon.cli._parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.startswith("tenon.md.")} == {"tenon.md.files"}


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
