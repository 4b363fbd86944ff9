"""The functions that compute Paddle's ops. Importing this fills the table."""

from tenon.paddle.operators import (  # noqa: F401
    control_flow,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    layers,
    reductions,
    shapes,
)
