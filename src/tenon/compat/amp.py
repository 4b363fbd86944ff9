"""Mixed precision: `autocast`, and the `GradScaler` that keeps float16 gradients in range."""

from tenon.compat.autocast import autocast, custom_bwd, custom_fwd
from tenon.compat.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
