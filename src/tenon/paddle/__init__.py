"""Paddle's inference models. `tenon.inference.Predictor` takes their files as they are."""

from tenon.paddle.inference import Config, create_predictor
from tenon.paddle.model import load

__all__ = ["Config", "create_predictor", "load"]
