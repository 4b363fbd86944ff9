"""The `sitecustomize` module of every Python process under `tenon exec`.

It installs an import hook, and then runs the `sitecustomize` that it shadows. Any Python on the
machine may run this file, so it uses only the standard library of Python 3.8. Tenon is imported
when the program first imports a module that has a stand-in.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Loader:
    """Fills a module from its stand-in. `source` is None for an empty parent package."""

    def __init__(self, finder: _Finder, source: str | None) -> None:
        self._finder = finder
        self._source = source

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._source is None:
            return
        source = self._finder.import_source(self._source, module.__name__)

        def forward(name: str) -> Any:
            return getattr(source, name)

        public = [name for name in vars(source) if not name.startswith("_")]
        vars(module).update(
            __doc__=source.__doc__,
            __all__=getattr(source, "__all__", public),
            __getattr__=forward,
            __dir__=lambda: dir(source),
        )


class _PatchingLoader:
    """Runs an installed module with its own loader, and then replaces some of its names."""

    def __init__(self, finder: _Finder, loader: Any, source: str, names: Sequence[str]) -> None:
        self._finder = finder
        self._loader = loader
        self._source = source
        self._names = names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        originals = {name: getattr(module, name) for name in self._names if hasattr(module, name)}
        vars(module)["__tenon_originals__"] = originals
        source = self._finder.import_source(self._source, module.__name__)
        vars(module).update({name: getattr(source, name) for name in self._names})


class _Finder:
    """Finds the modules of the table. `settings` comes from `environment.py`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        # Maps the name of each module that was replaced whole to its source.
        self._replaced: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        modules = self._settings["modules"]
        parent, _, child = name.rpartition(".")
        if name in modules:
            source, names = modules[name]
            installed = self._find_installed(name, path) if names else None
            if installed is None:
                return self._replacement(name, source)
            loader: Any = _PatchingLoader(self, installed.loader, source, names)
            installed.loader = loader
            return installed
        if parent in self._replaced:
            source = self._replaced[parent]
            is_package = hasattr(sys.modules.get(source), "__path__")
            if is_package and importlib.util.find_spec(f"{source}.{child}"):
                return self._replacement(name, f"{source}.{child}")
        if any(module.startswith(f"{name}.") for module in modules):
            return self._find_installed(name, path) or self._replacement(name, None)
        return None

    def import_source(self, source: str, name: str) -> ModuleType:
        """Imports a stand-in. A Python without Tenon borrows it from Tenon's own environment."""
        if importlib.util.find_spec(source.partition(".")[0]) is None:
            if sys.implementation.cache_tag != self._settings["cache_tag"]:
                raise ImportError(
                    f"tenon exec: Tenon stands in for {name}, but it is installed for "
                    f"{self._settings['cache_tag']}, and {sys.executable} is "
                    f"{sys.implementation.cache_tag}. Install Tenon for that Python too, or run "
                    f"the program with {self._settings['python']}.",
                    name=name,
                )
            for folder in self._settings["site_packages"]:
                site.addsitedir(folder)
        return importlib.import_module(source)

    def _replacement(self, name: str, source: str | None) -> ModuleSpec:
        if source:
            self._replaced[name] = source
        loader: Any = _Loader(self, source)
        return ModuleSpec(name, loader, origin="tenon exec", is_package=True)

    def _find_installed(self, name: str, path: Any) -> ModuleSpec | None:
        """Asks the other finders. A mere folder of that name is not an installed module."""
        for finder in sys.meta_path:
            # Under a nested `tenon exec` there are two of these finders, of different classes.
            if hasattr(finder, "find_spec") and not hasattr(finder, "import_source"):
                spec = finder.find_spec(name, path)
                if spec is not None and spec.loader is not None:
                    return spec
        return None


def _run_shadowed_sitecustomize(own_folder: str) -> None:
    folders = [os.path.abspath(folder) for folder in sys.path]
    spec = PathFinder.find_spec("sitecustomize", folders[folders.index(own_folder) + 1 :])
    if spec and spec.loader:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(folder, "stand_ins.json"), "rb") as file:
        sys.meta_path.insert(0, _Finder(json.load(file)))
    _run_shadowed_sitecustomize(folder)


if __name__ == "sitecustomize":
    _start()
