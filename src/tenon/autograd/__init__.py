"""Reverse-mode automatic differentiation, to any order."""

from tenon.autograd.backward import backward, grad
from tenon.autograd.function import Function
from tenon.autograd.gradcheck import gradcheck, gradgradcheck
from tenon.autograd.modes import enable_grad, no_grad

__all__ = ["Function", "backward", "enable_grad", "grad", "gradcheck", "gradgradcheck", "no_grad"]
