"""Reverse-mode automatic differentiation, to any order."""

from tenon.autograd.anomaly import detect_anomaly, set_detect_anomaly
from tenon.autograd.backward import backward, grad
from tenon.autograd.function import Function
from tenon.autograd.grad_mode import enable_grad, no_grad, set_grad_enabled
from tenon.autograd.gradcheck import gradcheck, gradgradcheck
from tenon.autograd.variable import Variable

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
