"""Reverse-mode automatic differentiation, to any order."""

from tenon.autograd.backward import backward, grad
from tenon.autograd.function import Function
from tenon.autograd.grad_mode import enable_grad, no_grad
from tenon.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = ["Function", "backward", "enable_grad", "grad", "gradcheck", "gradgradcheck", "no_grad"]
