"""The older spellings of `tenon.amp`, which are for the GPU and do nothing without one."""

from tenon.compat import amp
from tenon.compat.amp import custom_bwd, custom_fwd
from tenon.core.dtypes import DType, float16

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


class autocast(amp.autocast):
    """The same as `tenon.autocast("cuda", dtype, enabled)`."""

    def __init__(
        self, enabled: bool = True, dtype: DType = float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """The same as `tenon.amp.GradScaler("cuda", ...)`."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        options = init_scale, growth_factor, backoff_factor, growth_interval
        super().__init__("cuda", *options, enabled=enabled)
