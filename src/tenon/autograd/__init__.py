"""Reverse-mode differentiation, to any order."""

from tenon.autograd.checking import gradcheck, gradgradcheck
from tenon.autograd.function import Function
from tenon.autograd.modes import enable_grad, no_grad
from tenon.autograd.passes import backward, grad

__all__ = ["Function", "backward", "enable_grad", "grad", "gradcheck", "gradgradcheck", "no_grad"]
