"""Optimizers and learning rate schedulers, under PyTorch's names."""

from tenon.optim import lr_scheduler
from tenon.optim.adam import Adam, AdamW
from tenon.optim.adaptive import Adadelta, Adagrad, RMSprop
from tenon.optim.optimizer import Optimizer
from tenon.optim.sgd import SGD

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
