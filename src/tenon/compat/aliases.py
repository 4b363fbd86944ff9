"""Makes PyTorch's module paths importable where Tenon keeps the code in another module."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tenon.core.missing_names import find_lazy_attribute, lazy_attributes, missing_name_error

# Each public module path, and the module or `module:object` that holds its names. All are relative
# to `tenon`.
_MODULES = {
    "_C": "compat.internals",
    "accelerator": "compat.accelerator",
    "amp": "compat.amp",
    "amp.autocast_mode": "compat.amp",
    "amp.grad_scaler": "compat.amp",
    "backends": "compat.backends",
    "backends.cuda": "compat.backends:cuda",
    "backends.cudnn": "compat.backends:cudnn",
    "backends.mkldnn": "compat.backends:mkldnn",
    "backends.mps": "compat.backends:mps",
    "compiler": "compat.compiler",
    "cuda.amp": "compat.cuda_amp",
    "distributions.utils": "distributions.distribution",
    "fx": "compat.fx",
    "jit": "compat.jit",
    "jit.annotations": "compat.jit:annotations",
    "mps": "compat.backends:mps",
    "multiprocessing": "compat.multiprocessing",
    "nn.modules": "compat.nn_modules",
    "nn.parallel": "compat.parallel",
    "nn.parallel.distributed": "compat.parallel",
    "random": "compat.random",
    "serialization": "compat.serialization",
    "utils.data.dataloader": "utils.data",
    "utils.data.dataset": "utils.data",
    "utils.data.distributed": "distributed.sampler",
    "utils.data.sampler": "utils.data",
    "version": "compat.backends:version",
    "xpu": "compat.backends:xpu",
}
_NN_MODULES = """
    activation batchnorm container conv distance dropout flatten instancenorm linear loss module
    normalization padding pixelshuffle pooling rnn sparse transformer upsampling utils
"""
_MODULES |= {f"nn.modules.{name}": "compat.nn_modules" for name in _NN_MODULES.split()}
_DISTRIBUTIONS = """
    bernoulli beta categorical dirichlet exponential independent laplace log_normal normal
    one_hot_categorical uniform
"""
_MODULES |= {f"distributions.{name}": "distributions" for name in _DISTRIBUTIONS.split()}
# Classes that PyTorch exports from a package which, in Tenon, is in a lower layer than they are.
_CLASSES = {
    "nn.DataParallel": "compat.parallel:DataParallel",
    "utils.data.DistributedSampler": "distributed.sampler:DistributedSampler",
}


class _AliasModule(ModuleType):
    """A module that reads and writes the attributes of another object."""

    def __getattr__(self, name: str) -> Any:
        source = vars(self).get("__wrapped__")
        if not hasattr(source, name):
            raise missing_name_error(self.__name__, name)
        return getattr(source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # The import system sets the special attributes and the submodules.
        if name.startswith("__") or isinstance(value, _AliasModule):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)


class _AliasImporter:
    """The finder and the loader of the paths in `_MODULES`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, alias = name.partition(".")
        if package != "tenon" or alias not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        alias = module.__name__.removeprefix("tenon.")
        source = pkgutil.resolve_name(f"tenon.{_MODULES[alias]}")
        # The tracer reads `__file__` to tell Tenon's modules from the user's.
        vars(module).update(__wrapped__=source, __doc__=source.__doc__, __file__=__file__)
        for path in _MODULES:
            if path.rpartition(".")[0] == alias:
                find_lazy_attribute(module.__name__, path.rpartition(".")[2])


def install() -> None:
    """Make the aliases available, both to `import` and as attributes of their parents."""
    sys.meta_path.append(_AliasImporter())
    lazy_attributes.update({f"tenon.{path}": f"tenon.{path}:" for path in _MODULES})
    lazy_attributes.update({f"tenon.{path}": f"tenon.{name}" for path, name in _CLASSES.items()})
