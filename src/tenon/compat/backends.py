"""The settings of PyTorch's backends. Only `mkldnn`, which is oneDNN, exists in Tenon.

As in a CPU build of PyTorch, the flags of the other backends keep their values and steer nothing.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace

from tenon import _runtime
from tenon.dispatch.flags import flags, set_flags

__all__ = ["cuda", "cudnn", "mkldnn", "mps"]


class _AbsentBackend:
    """A backend that Tenon does not have."""

    __all__ = ("is_available", "is_built")

    def is_available(self) -> bool:
        """Return False."""
        return False

    def is_built(self) -> bool:
        """Return False."""
        return False


class _Cudnn(_AbsentBackend):
    """The flags of cuDNN, which Tenon does not use."""

    __all__ = ("allow_tf32", "benchmark", "deterministic", "enabled", "is_available", "version")  # type: ignore[assignment]

    allow_tf32 = True
    benchmark = False
    deterministic = False
    enabled = True

    def version(self) -> None:
        """Return None."""


class _Cuda:
    """The flags that allow a GPU's matmuls to lose precision. Tenon's never do."""

    __all__ = ("matmul",)

    matmul = SimpleNamespace(allow_tf32=False)


class _Mkldnn:
    """The switch of oneDNN. `enabled` is `use_onednn` of `tenon.set_flags`."""

    __all__ = ("enabled", "flags", "is_available")

    def is_available(self) -> bool:
        """Return whether this build of Tenon has oneDNN."""
        return bool(_runtime.kernel_names(_runtime.Backend.onednn))

    @property
    def enabled(self) -> bool:
        return _runtime.current_flags().use_onednn

    @enabled.setter
    def enabled(self, value: bool) -> None:
        set_flags(use_onednn=value)

    @contextlib.contextmanager
    def flags(self, enabled: bool = False) -> Iterator[None]:
        """Turn oneDNN on or off within a `with` block."""
        with flags(use_onednn=enabled):
            yield


class _Version:
    """The GPU toolkits that Tenon was compiled with, which are none."""

    __all__ = ("cuda", "hip")

    cuda = None
    hip = None


cuda = _Cuda()
cudnn = _Cudnn()
mkldnn = _Mkldnn()
mps = _AbsentBackend()
xpu = _AbsentBackend()
version = _Version()
