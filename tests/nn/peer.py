"""Runs one module in Tenon and in PyTorch, on the same weights and inputs."""

import numpy as np
import torch

import tenon as tn


def normal(*shape, seed=0):
    """A reproducible array of standard normal values."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def integers(*shape, below):
    """A reproducible array of integers from 0 to `below - 1`."""
    return np.asarray(np.random.default_rng(shape).integers(below, size=shape))


def assert_close(ours, theirs, tolerance=1e-10):
    assert (ours is None) == (theirs is None)
    if theirs is not None:
        expected = theirs.detach().numpy()
        np.testing.assert_allclose(ours.numpy(), expected, tolerance, tolerance, strict=True)


def build_pair(build):
    """Call `build(nn)` for Tenon and PyTorch, and give both the same random float64 weights."""
    ours, theirs = build(tn.nn).double(), build(torch.nn).double()
    with torch.no_grad():
        for seed, parameter in enumerate(theirs.parameters()):
            parameter.copy_(torch.tensor(normal(*parameter.shape, seed=seed + 1) / 2))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def _run(library, function, args, kwargs):
    """Call `function`, backpropagate a random weighting, and return outputs and input gradients."""
    tensors = {}

    def convert(value, differentiable):
        if not isinstance(value, np.ndarray):
            return value
        differentiable &= value.dtype.kind == "f"
        return tensors.setdefault(id(value), library.tensor(value, requires_grad=differentiable))

    outputs = function(
        *[convert(value, True) for value in args],
        **{name: convert(value, False) for name, value in kwargs.items()},
    )
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    sum(
        (y * library.tensor(normal(*y.shape), dtype=y.dtype)).sum()
        for y in outputs
        if y is not None and y.requires_grad
    ).backward()
    return [*outputs, *(x.grad for x in tensors.values())]


def assert_agree(ours, theirs, *args, tolerance=1e-10, **kwargs):
    """Compare the outputs, the gradients of positional arrays and weights, and the state dict."""
    results, expected = _run(tn, ours, args, kwargs), _run(torch, theirs, args, kwargs)
    if isinstance(theirs, torch.nn.Module):
        for values, module in (results, ours), (expected, theirs):
            values += [*(x.grad for x in module.parameters()), *module.state_dict().values()]
    for pair in zip(results, expected, strict=True):
        assert_close(*pair, tolerance)
