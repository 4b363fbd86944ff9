"""Stands in for `paddle.inference`."""

from tenon.paddle.inference import Config, PrecisionType, Predictor
from tenon.paddle.inference import TensorHandle as Tensor
from tenon.stand_ins.notices import notify

__all__ = ["Config", "PrecisionType", "Predictor", "Tensor", "create_predictor"]


def create_predictor(config: Config) -> Predictor:
    predictor = Predictor(config)
    notify(f"Tenon runs {config.prog_file()!r}.")
    return predictor
