"""Optimizers and learning rate schedulers, under PyTorch's names."""

from tenon.optim import lr_scheduler
from tenon.optim.adam import Adam, AdamW
from tenon.optim.adaptive import Adadelta, Adagrad, RAdam, RMSprop
from tenon.optim.lbfgs import LBFGS
from tenon.optim.optimizer import Optimizer
from tenon.optim.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
]
