"""Draws one case from its seed, runs it on each backend, and compares it with PyTorch."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

import tenon as tn
from tools.sweep import quantized
from tools.sweep.problems import ACTIVATIONS, FAMILIES, Operand, Problem
from tools.sweep.sizes import Sampler

BACKENDS = ("native", "onednn")
# The error allowed, as a fraction of a result's largest magnitude or of 1, whichever is larger.
# Operands are scaled so that the terms of a result that cancels are near 1.
TOLERANCES = {"float32": 2e-5, "bfloat16": 2e-2}
# The inputs at which an activation's derivative jumps.
KINKS = {"relu": (0,), "relu6": (0, 6)}
# Kernels split their work differently once an operand outgrows a core's L2 cache. Some cases are
# drawn until they have an operand of this many elements.
BEYOND_CACHE = 1 << 18
SCHEDULE = [name for name, (_, share) in FAMILIES.items() for _ in range(share)]


@dataclass
class Case:
    seed: int
    problem: Problem
    dtype: str
    threads: int
    backward: bool

    @property
    def expression(self) -> str:
        return ACTIVATIONS[self.problem.activation].format(self.problem.expression)

    @property
    def differentiated(self) -> list[str]:
        """The names of the operands whose gradients are checked."""
        operands = self.problem.operands.items()
        return [name for name, operand in operands if self.backward and operand.differentiable]

    def __str__(self) -> str:
        operands = ", ".join(f"{name} {x}" for name, x in self.problem.operands.items())
        mode = "compiled" if self.problem.compiled else "eager"
        return f"{self.expression} with {operands}; {self.dtype}, {mode}, threads={self.threads}"


def family_of(seed: int) -> str:
    return SCHEDULE[seed % len(SCHEDULE)]


def draw_case(seed: int) -> Case:
    draw = Sampler(seed)
    draw_problem, _ = FAMILIES[family_of(seed)]
    min_elements = BEYOND_CACHE if draw.chance(0.3) else 0
    problem = None
    while not (problem and problem.is_within_budget() and problem.largest_operand >= min_elements):
        problem = draw_problem(draw)
    threads = draw.pick(draw.size(8), draw.size(64, 3), draw.randint(1, 64))
    dtype = draw.pick(*problem.dtypes)
    return Case(seed, problem, dtype, threads, draw.chance(problem.backward_chance))


def _random_values(operand: Operand, dtype: str, generator: torch.Generator) -> torch.Tensor:
    """Values that `dtype` holds exactly, as float64, so that both libraries get the same ones."""
    reach = operand.std * math.sqrt(3)
    values = torch.empty(operand.shape)
    values.uniform_(operand.mean - reach, operand.mean + reach, generator=generator)
    return values.to(getattr(torch, dtype)).double()


def _to_tenon(values: torch.Tensor, dtype: str, order: tuple[int, ...] | None = None) -> tn.Tensor:
    order = order or tuple(range(values.ndim))
    stored = values.detach().float().permute(order).contiguous().numpy()
    return tn.tensor(stored).to(getattr(tn, dtype)).permute(np.argsort(order).tolist()).detach()


def _evaluate(expression: str, library, operands):
    names = {"lib": library, "F": library.nn.functional, "quantized": quantized}
    return eval(expression, names, operands)


def _run_pytorch(case: Case, operands, generator: torch.Generator):
    """The expected output and gradients, and the output's gradient that the latter follow from."""
    leaves = [operands[name].requires_grad_() for name in case.differentiated]
    unactivated = _evaluate(case.problem.expression, torch, operands)
    output = _evaluate(ACTIVATIONS[case.problem.activation].format("y"), torch, {"y": unactivated})
    if not case.backward:
        return [output], None
    grad = _random_values(Operand(tuple(output.shape)), case.dtype, generator)
    # Near a kink, rounding decides which derivative applies, so no gradient may pass there.
    for kink in KINKS.get(case.problem.activation, ()):
        grad[(unactivated - kink).abs() < 0.1] = 0
    # Given `grad` itself, PyTorch would spend seconds on importing SymPy.
    gradients = torch.autograd.grad((output * grad).sum(), leaves)
    return [output.detach(), *gradients], grad


def _tenon_function(case: Case, operands: dict[str, tn.Tensor], grad: tn.Tensor | None):
    """A function of the first operand that gives the output and gradients. The rest are weights."""
    first_name = next(iter(operands))

    def function(first):
        given = operands | {first_name: first}
        leaves = {name: given[name].detach().requires_grad_() for name in case.differentiated}
        output = _evaluate(case.expression, tn, given | leaves)
        gradients = tn.grad([output], list(leaves.values()), [grad]) if leaves else []
        return [output.detach(), *gradients]

    return tn.compile(function) if case.problem.compiled else function


def _mismatch(actual: tn.Tensor, expected: torch.Tensor, tolerance: float) -> str | None:
    if actual.shape != tuple(expected.shape):
        return f"has shape {actual.shape}, expected {tuple(expected.shape)}"
    values = torch.from_numpy(actual.numpy().astype(np.float32))
    errors = (values - expected).abs_()
    allowed = tolerance * max(expected.abs().max().item(), 1)
    if errors.max() <= allowed:
        return None
    wrong = errors.numel() - int((errors <= allowed).sum())
    return (
        f"is off by up to {errors.max():.3g} in {wrong} of {errors.numel()} elements "
        f"({allowed:.3g} is allowed)"
    )


def _kernel_names(profile) -> list[tuple[str, str, str]]:
    return [(event.op, event.backend, event.kernel) for event in profile.events]


def check_case(case: Case) -> tuple[Counter, list[str]]:
    """Run a case. Give the count of each (op, backend, kernel) that ran, and the failures."""
    generator = torch.Generator().manual_seed(case.seed)
    specs = case.problem.operands
    values = {name: _random_values(x, case.dtype, generator) for name, x in specs.items()}
    expected, grad = _run_pytorch(case, values, generator)
    with tn.flags(threads=1):
        operands = {name: _to_tenon(values[name], case.dtype, x.order) for name, x in specs.items()}
        grad = None if grad is None else _to_tenon(grad, case.dtype)
    first = next(iter(operands.values()))
    labels = ["the output", *(f"the gradient of {name}" for name in case.differentiated)]

    kernels = Counter()
    failures = []
    # If results were freed, a kernel that skips elements could find right values in their memory.
    results = {}
    for backend in BACKENDS:
        function = _tenon_function(case, operands, grad)
        with (
            warnings.catch_warnings(record=True) as caught,
            tn.flags(threads=case.threads),
            tn.testing.backend(backend),
        ):
            warnings.simplefilter("always")
            # The first run takes the user's path. The second is warm, and names its kernels.
            cold = function(first)
            with tn.profile() as profile:
                warm = function(first)
        results[backend] = cold, warm
        names = _kernel_names(profile)
        kernels.update(names)

        faults = [f"warned: {warning.message}" for warning in caught]
        for label, *runs, wanted in zip(labels, cold, warm, expected, strict=True):
            mismatches = (_mismatch(run, wanted, TOLERANCES[case.dtype]) for run in runs)
            if mismatch := next(filter(None, mismatches), None):
                faults.append(f"{label} {mismatch}")
        if faults:
            named = ", ".join(f"{op} {kernel}" for op, _, kernel in names if kernel)
            failures.append(f"on {backend} [{named}], {'; '.join(faults)}")
    return kernels, failures
