"""Weight normalisation and spectral normalisation, with PyTorch's older `state_dict` keys."""

import functools
from collections.abc import Callable

from tenon.autograd import no_grad
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.nn.module import Module
from tenon.nn.parameter import Buffer, Parameter
from tenon.nn.utils.computed import add_computed, computed_tensors, remove_computed, stored_tensor
from tenon.nn.utils.parametrizations import PowerIteration, WeightNorm
from tenon.nn.utils.parametrize import M

_WEIGHT_NORM_SUFFIXES = ("_g", "_v")
_SPECTRAL_NORM_SUFFIXES = ("_orig", "_u", "_v")


def _normalised_weight(name: str, norm: WeightNorm, module: Module) -> Tensor:
    return norm.forward(getattr(module, f"{name}_g"), getattr(module, f"{name}_v"))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replace the parameter `name` with a magnitude `name_g` and a direction `name_v`.

    There is one norm for each index of `dim`, or one for the whole tensor if `dim` is None.
    """
    norm = WeightNorm(dim)
    parts = norm.right_inverse(stored_tensor(module, name).detach())
    for suffix, part in zip(_WEIGHT_NORM_SUFFIXES, parts, strict=True):
        module.register_parameter(name + suffix, Parameter(part))
    add_computed(module, name, functools.partial(_normalised_weight, name, norm))
    return module


def _spectrally_normalised_weight(name: str, estimator: PowerIteration, module: Module) -> Tensor:
    weight, u, v = (getattr(module, name + suffix) for suffix in _SPECTRAL_NORM_SUFFIXES)
    if module.training:
        estimator.refine(weight, u, v, u_first=False)
    return estimator.divide(weight, u, v)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the parameter `name`, which becomes `name_orig`, by its largest singular value.

    In training, each read of the weight runs `n_power_iterations` steps of the power method.
    """
    weight = stored_tensor(module, name)
    estimator = PowerIteration(module, n_power_iterations, eps, dim)
    tensors = weight, *map(Buffer, estimator.random_vectors(weight))
    for suffix, tensor in zip(_SPECTRAL_NORM_SUFFIXES, tensors, strict=True):
        setattr(module, name + suffix, tensor)
    add_computed(module, name, functools.partial(_spectrally_normalised_weight, name, estimator))
    return module


def _store_weight(
    module: Module, name: str, getter: Callable[..., Tensor], suffixes: tuple[str, ...]
) -> None:
    """Replace a weight that `getter` computes with a parameter of its current value."""
    accessor = computed_tensors(module).get(name)
    if getattr(accessor and accessor.fget, "func", None) is not getter:
        raise ArgumentError(
            f"'{name}' of {type(module).__name__} does not have this normalisation. For one from "
            "nn.utils.parametrizations, use parametrize.remove_parametrizations()."
        )
    was_training, module.training = module.training, False
    with no_grad():
        weight = getattr(module, name)
    module.training = was_training
    remove_computed(module, name)
    for suffix in suffixes:
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, leaving a plain parameter of the current value."""
    _store_weight(module, name, _normalised_weight, _WEIGHT_NORM_SUFFIXES)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, leaving a plain parameter of the current value."""
    _store_weight(module, name, _spectrally_normalised_weight, _SPECTRAL_NORM_SUFFIXES)
    return module
