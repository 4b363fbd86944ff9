"""Stands in for `paddle.inference`."""

import functools
import sys

from tenon.paddle.inference import Config, PrecisionType, Predictor
from tenon.paddle.inference import TensorHandle as Tensor

__all__ = ["Config", "PrecisionType", "Predictor", "Tensor", "create_predictor"]


@functools.cache
def _announce(path: str) -> None:
    print(f"tenon exec: Tenon runs {path!r}.", file=sys.stderr)


def create_predictor(config: Config) -> Predictor:
    predictor = Predictor(config)
    _announce(config.prog_file())
    return predictor
