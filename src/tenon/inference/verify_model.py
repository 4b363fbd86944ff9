"""The checks of `tenon verify`: finds the first kernel or pass that changes a model's results."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import as_numpy
from tenon.core.dtypes import float32, float64
from tenon.core.errors import MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.dispatch.primitive import to_reference_array
from tenon.dispatch.profiler import profile
from tenon.dispatch.verify import TOLERANCES, describe_mismatch, max_abs_finite, verify
from tenon.graph.interpreter import ValueObserver, evaluate_graph, expecting_new_sizes
from tenon.graph.ir import Graph, Value
from tenon.inference.engine import Engine
from tenon.inference.predictor import Predictor
from tenon.inference.progress import report_progress
from tenon.inference.rounding_flips import RoundingFlips
from tenon.inference.session_pool import SessionPool, build_runtime_model
from tenon.ops.generator import Generator, get_rng_state, use_generator
from tenon.passes import run_passes

# An output may differ by this many times the change that provoked rounding flips cause.
_FLIP_MARGIN = 3


class Finding(NamedTuple):
    """The outcome of one check."""

    subject: str
    passed: bool
    detail: str


def _max_relative_error(actual: Any, expected: Any) -> float:
    """The largest error, as a fraction of the largest expected magnitude."""
    with np.errstate(all="ignore"):
        return max_abs_finite(np.subtract(actual, expected, dtype=np.float64)) / (
            max_abs_finite(expected) or 1
        )


def _max_relative_change(outputs: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> float:
    """The largest relative error among the outputs that have their expected shapes."""
    pairs = [(x, expected[name]) for name, x in outputs.items() if x.shape == expected[name].shape]
    return max((_max_relative_error(*map(to_reference_array, pair)) for pair in pairs), default=0)


def _find_float32_dependents(graph: Graph) -> set[str]:
    """The names of the values and outputs that are computed from a float32 value."""
    names: set[str] = set()
    for node in graph.nodes:
        if any(value.dtype is float32 or value.name in names for value in node.inputs):
            names.update(value.name for value in node.outputs)
    return names | {name for name, value in graph.outputs.items() if value.name in names}


class _ModelVerifier:
    """Runs a model's graphs on one set of inputs, and compares each with the original graph.

    Values are matched by name, since a pass preserves the meaning of every name that it keeps.
    """

    def __init__(self, engine: Engine, inputs: list[Tensor], rtol: float | None) -> None:
        self._engine = engine
        self._inputs = inputs
        self._rtol = rtol
        self._rng_state = get_rng_state()
        self._original, self._stored = engine.graphs()
        # A float64 value that was computed from float32 is only as exact as float32.
        self._float32_dependents = _find_float32_dependents(self._original)
        self._flips = RoundingFlips(self._original, TOLERANCES[float32] if rtol is None else rtol)
        self._flip_count = 0
        self._expected_values: dict[str, Tensor] = {}
        self._expected_outputs: dict[str, Tensor] = {}
        self._first_nan: str | None = None
        self._max_error = 0.0
        # What is being checked, and what to tell the user if that check fails.
        self._subject = self._advice = ""

    def run_checks(self) -> Iterator[Finding]:
        options = self._engine.options
        self._engine.sessions.validate(self._inputs)
        original_model = build_runtime_model(self._original, options.threads, options.use_onednn)
        SessionPool(original_model).validate(self._inputs)
        try:
            yield self._check_original_graph()
            yield from self._check_passes()
            yield from self._check_stored_graph()
        except MismatchError as error:
            yield Finding(self._subject, False, f"{error}{self._advice}")

    def _begin(self, subject: str, advice: str = "") -> None:
        self._subject, self._advice = subject, advice

    def _pass_with(self, detail: str) -> Finding:
        return Finding(self._subject, True, detail)

    def _check_original_graph(self) -> Finding:
        self._begin("kernels of the original graph")
        self._expected_outputs, detail = self._check_kernels(self._original, self._record_expected)
        if self._first_nan is not None:
            detail += f"; '{self._first_nan}' is the first value with a NaN, as in the reference"
        return self._pass_with(detail)

    def _check_passes(self) -> Iterator[Finding]:
        previous = self._original
        previous_text = repr(previous)
        for name, graph in run_passes(self._original):
            blame_pass = f"pass {name}", f" Run with disabled_passes=['{name}'], and report this."
            self._begin(*blame_pass)
            if (text := repr(graph)) == previous_text:
                yield self._pass_with("changes nothing")
                continue
            try:
                detail = self._compare_outputs(self._evaluate(graph, self._compare_value))
            except MismatchError:
                # The fault may be in a kernel that this pass introduces.
                self._begin(f"kernels after {name}")
                self._check_kernels(graph)
                self._begin(*blame_pass)
                raise
            yield self._pass_with(f"{len(previous.nodes)} to {len(graph.nodes)} nodes, {detail}")
            previous, previous_text = graph, text

    def _check_stored_graph(self) -> Iterator[Finding]:
        self._begin("kernels of the saved graph")
        _, detail = self._check_kernels(self._stored)
        yield self._pass_with(detail)

        self._begin("the saved graph", " Export the model again.")
        outputs = self._evaluate(self._stored, self._compare_value)
        yield self._pass_with(self._compare_outputs(outputs))

        self._begin("the runtime's plan", " Report this.")
        with self._same_draws():
            results = self._engine.sessions.run(self._inputs, row_major=True)
        outputs = dict(zip(self._engine.outputs, results, strict=True))
        try:
            detail = self._compare_outputs(outputs)
        except MismatchError:
            if not self._flips.are_possible:
                raise
            detail = self._compare_after_flips(outputs)
        yield self._pass_with(detail)

    def _compare_after_flips(self, outputs: Mapping[str, Tensor]) -> str:
        """Compare the outputs of a run in which nothing kept a rounding flip from spreading.

        The saved graph has passed its checks, so its own outputs are right too. Failing those, the
        outputs may differ about as much as they do when flips are provoked.
        """
        change = _max_relative_change(outputs, self._expected_outputs)
        detail = f"rounding flips change the outputs by {change:.1e}"
        original_outputs = self._expected_outputs
        self._expected_outputs = self._evaluate(self._stored, None)
        with contextlib.suppress(MismatchError):
            self._compare_outputs(outputs)
            return f"as the saved graph; {detail}"
        provoked = self._evaluate(self._original, self._flips.provoke())
        for name, x in outputs.items():
            slack = _FLIP_MARGIN * _max_relative_change({name: provoked[name]}, original_outputs)
            self._compare(name, x, original_outputs[name], slack)
        return detail

    def _same_draws(self) -> contextlib.AbstractContextManager[None]:
        """Within this context, every run of a random model draws the same numbers."""
        return use_generator(Generator().set_state(self._rng_state))

    def _evaluate(self, graph: Graph, observe: ValueObserver | None) -> dict[str, Tensor]:
        indices = {node.output.name: index for index, node in enumerate(graph.nodes)}

        def observe_with_progress(value: Value, x: Tensor) -> Tensor | None:
            if value.name in indices:
                report_progress(
                    f"checking {self._subject}, node", indices[value.name], len(indices)
                )
            return observe(value, x) if observe else None

        options = self._engine.options
        flags = override_flags(threads=options.threads, use_onednn=options.use_onednn)
        with flags, self._same_draws(), expecting_new_sizes():
            results = evaluate_graph(graph, self._inputs, observe_with_progress)
        return {name: results[value] for name, value in graph.outputs.items()}

    def _check_kernels(
        self, graph: Graph, observe: ValueObserver | None = None
    ) -> tuple[dict[str, Tensor], str]:
        """Compare each kernel with its reference. Returns the outputs, and a count by backend."""
        with verify(self._rtol), profile() as profiled:
            outputs = self._evaluate(graph, observe)
        counts = Counter(event.backend for event in profiled.events)
        summary = ", ".join(f"{count} on {backend}" for backend, count in counts.most_common())
        return outputs, summary or "none"

    def _record_expected(self, value: Value, x: Tensor) -> None:
        self._expected_values[value.name] = x
        if self._first_nan is None and x.is_floating_point() and np.isnan(as_numpy(x)).any():
            self._first_nan = value.name

    def _compare_value(self, value: Value, x: Tensor) -> Tensor | None:
        """Later nodes read the expected value, so that they do not amplify its rounding error."""
        expected = self._expected_values.get(value.name)
        if expected is not None:
            self._compare(value.name, x, expected)
        return expected

    def _compare_outputs(self, outputs: Mapping[str, Tensor]) -> str:
        """Compare a run's outputs, and describe the largest error since the previous run."""
        for name, x in outputs.items():
            self._compare(name, x, self._expected_outputs[name])
        detail = f"largest change {self._max_error:.1e}"
        if self._flip_count:
            detail += f", {self._flip_count} rounding flips"
        self._max_error, self._flip_count = 0.0, 0
        return detail

    def _compare(self, name: str, actual: Tensor, expected: Tensor, slack: float = 0) -> None:
        """`slack` is an error that is allowed besides, relative to the largest expected value."""
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise MismatchError(f"'{name}' is {actual._layout}, and should be {expected._layout}.")
        # A pass leaves most values exactly as they were, and the full comparison is slow.
        if np.array_equal(as_numpy(actual), as_numpy(expected)):
            return
        rtol = self._rtol
        if rtol is None and actual.dtype is float64 and name in self._float32_dependents:
            rtol = TOLERANCES[float32]
        actual_array, expected_array = to_reference_array(actual), to_reference_array(expected)
        unflipped = self._flips.undo(name, actual_array, expected_array, self._expected_values)
        if unflipped is not actual_array:
            self._flip_count += int(np.count_nonzero(unflipped != actual_array))
            actual_array = unflipped
        if slack:
            errors = abs(np.subtract(actual_array, expected_array, dtype=np.float64))
            is_near = errors <= slack * max_abs_finite(expected_array)
            actual_array = np.where(is_near, expected_array, actual_array)
        if mismatch := describe_mismatch(actual_array, expected_array, actual.dtype, rtol):
            raise MismatchError(
                f"'{name}', {actual._layout}, is the first value to change: {mismatch}"
            )
        self._max_error = max(self._max_error, _max_relative_error(actual_array, expected_array))


def verify_model(
    predictor: Predictor, inputs: Mapping[str, Any], rtol: float | None = None
) -> Iterator[Finding]:
    """Check a model on the user's inputs. Yields one finding per check, until one fails."""
    model, tensors = predictor._bind_inputs(inputs)
    engine = model if isinstance(model, Engine) else model.engine_for(tensors)
    yield from _ModelVerifier(engine, tensors, rtol).run_checks()
