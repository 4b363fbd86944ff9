"""Helpers for testing code that uses Tenon."""

from tenon.testing.backends import backend, override_kernel
from tenon.testing.closeness import assert_close

__all__ = ["assert_close", "backend", "override_kernel"]
