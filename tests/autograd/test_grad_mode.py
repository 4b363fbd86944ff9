"""The grad modes as decorators, against PyTorch's."""

import contextlib

import pytest
import torch

import tenon as tn


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("name", ["no_grad", "enable_grad", "inference_mode"])
def test_a_mode_decorates_without_parentheses(name, outer):
    def run(library):
        with library.set_grad_enabled(outer):
            return getattr(library, name)(lambda: library.is_grad_enabled())()

    assert run(tn) is run(torch)


def test_a_decorated_generator_receives_a_thrown_exception():
    def run(library):
        modes = []

        @contextlib.contextmanager
        @library.no_grad()
        def catching():
            try:
                yield
            except ValueError:
                modes.append(library.is_grad_enabled())

        with catching():
            modes.append(library.is_grad_enabled())
            raise ValueError
        return modes

    assert run(tn) == run(torch)
