"""Weight normalisation and spectral normalisation, as parametrisations."""

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.errors import ArgumentError
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.nn.convolution import _ConvTranspose
from tenon.nn.module import Module
from tenon.nn.parameter import Buffer
from tenon.nn.utils.parametrize import M, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

# The power iterations that estimate the singular vectors before the first step.
_INITIAL_ITERATIONS = 15


class WeightNorm(Module):
    """Computes a weight from its magnitude `g` and its direction `v`."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def _norms(self, v: Tensor) -> Tensor:
        # In PyTorch, -1 means the whole tensor here, and not the last dimension.
        if self.dim is None or self.dim == -1:
            return v.norm()
        kept = normalize_axis(self.dim, v.ndim)
        others = [axis for axis in range(v.ndim) if axis != kept]
        return v.norm(2, others, keepdim=True) if others else v.abs()

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return v * (g / self._norms(v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._norms(weight), weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the parameter `name` as a magnitude and a direction, with one norm per index of `dim`.

    `load_state_dict` also accepts the keys of `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, WeightNorm(dim), unsafe=True)
    module._old_keys = module._old_keys | {
        f"{name}_{suffix}": f"parametrizations.{name}.original{index}"
        for index, suffix in enumerate("gv")
    }
    return module


class PowerIteration:
    """Estimates the largest singular value of a weight, whose rows are the indices of `dim`."""

    def __init__(self, module: Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise ArgumentError(
                f"spectral_norm: n_power_iterations is {iterations}. Use 1 or more."
            )
        self.iterations = iterations
        self.eps = eps
        self.dim = int(isinstance(module, _ConvTranspose)) if dim is None else dim

    def _as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).unsqueeze(-1).flatten(1)

    def _unit(self, x: Tensor) -> Tensor:
        return ops.normalize(x, dim=0, eps=self.eps)

    def random_vectors(self, weight: Tensor) -> list[Tensor]:
        """Return initial left and right singular vectors."""
        return [self._unit(weight.new_zeros(n).normal_()) for n in self._as_matrix(weight).shape]

    def refine(self, weight: Tensor, u: Tensor, v: Tensor, u_first: bool) -> None:
        """Improve the singular vectors in place. PyTorch's two spellings differ in `u_first`."""
        with no_grad():
            matrix = self._as_matrix(weight)
            steps = [(u, matrix, v), (v, matrix.T, u)]
            for target, factor, source in (steps if u_first else steps[::-1]) * self.iterations:
                target.copy_(self._unit(factor @ source))

    def divide(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """Return the weight over its singular value."""
        # The copies let a later pass refine the vectors before this one's backward pass runs.
        return weight / (u.clone() * (self._as_matrix(weight) * v.clone()).sum(1)).sum()


class SpectralNorm(Module):
    """Divides a weight by its largest singular value, whose estimate improves in training."""

    def __init__(self, weight: Tensor, estimator: PowerIteration) -> None:
        super().__init__()
        self._estimator = estimator
        if weight.ndim > 1:
            self._u, self._v = map(Buffer, estimator.random_vectors(weight))
            for _ in range(_INITIAL_ITERATIONS):
                estimator.refine(weight, self._u, self._v, u_first=True)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return ops.normalize(weight, dim=0, eps=self._estimator.eps)
        if self.training:
            self._estimator.refine(weight, self._u, self._v, u_first=True)
        return self._estimator.divide(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the parameter `name` by its largest singular value, as a matrix with the rows `dim`.

    In training, each read of the weight runs `n_power_iterations` steps of the power method.
    """
    estimator = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, SpectralNorm(getattr(module, name), estimator))
