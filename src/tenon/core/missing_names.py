"""What a public module does for a name that it does not define: import it, or suggest a remedy."""

import pkgutil
import sys
from typing import Any

_COMPILE_OR_EXPORT = "Use tenon.compile to run faster, and tenon.export to save"
# Each key lists, separated by spaces, the names that share a remedy.
_REMEDIES = {
    "hub": "Use tenon.vision.pretrained",
    "jit.trace jit.freeze jit.optimize_for_inference jit.save fx.symbolic_trace": (
        _COMPILE_OR_EXPORT
    ),
    "jit.load": "Export the model to ONNX in PyTorch, and use tenon.onnx.load",
    "compiler.disable": "Call that function outside the one that you compile",
    "profiler autograd.profiler": "Use tenon.profile",
    "distributed.new_group": "Every collective runs on all the ranks",
}

# Maps the full path of an attribute that is imported on first use to its `module:name`. The
# compatibility package, which is a higher layer, fills it.
lazy_attributes: dict[str, str] = {}


def missing_name_error(module: str, name: str) -> AttributeError:
    """Build the error for a public module's `__getattr__`, with a remedy if one is known."""
    message = f"module '{module}' has no attribute '{name}'"
    path = f"{module}.{name}".removeprefix("tenon.")
    for names, remedy in _REMEDIES.items():
        if path in names.split():
            return AttributeError(f"{message}. {remedy}.")
    return AttributeError(message)


def find_lazy_attribute(module: str, name: str) -> Any:
    """Import an entry of `lazy_attributes`, or raise `missing_name_error`."""
    if source := lazy_attributes.get(f"{module}.{name}"):
        return pkgutil.resolve_name(source)
    raise missing_name_error(module, name)


def add_missing_name_hints(module: str) -> None:
    """Give the calling module, named `module`, a `__getattr__` that calls `find_lazy_attribute`.

    If the module defined `__getattr__` itself, a type checker would accept any name in it.
    """
    vars(sys.modules[module])["__getattr__"] = lambda name: find_lazy_attribute(module, name)
