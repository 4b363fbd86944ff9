"""Writes docs/onnx-ops.md from a run of ONNX's node tests: `python -m tests.onnx.coverage`."""

from collections import Counter, defaultdict
from pathlib import Path

import onnx

from tenon.onnx.op_table import TABLE
from tests.onnx import node_cases
from tests.onnx.node_cases import PASSED, RANDOM, REFUSED, ROUNDED

PAGE = Path(__file__).parents[2] / "docs/onnx-ops.md"
_TEMPLATE = """\
<!-- Written by `python -m tests.onnx.coverage`. Do not edit. -->
# ONNX ops

The outcomes of the node tests of onnx {version} in `tn.onnx.Backend`, at their own tolerances.

| Cases | In all | Passed | Refused at load | Random | Rounded |
|---|---|---|---|---|---|
{totals}

A *random* case stores one draw of random numbers, so Tenon's tests check the distribution instead.
A *rounded* case stores an answer that depends on how it was computed, and Tenon's differs by more
than the tolerance:

- Some spelled-out `LogSoftmax` cases expect `log(1 + x)` for an `x` that the sum rounds away. Tenon
  agrees with ONNX's reference evaluator on them, and passes with the op itself.
- Two inverse `DFT` cases expect 2e-7 where the answer is 0. Tenon agrees with NumPy in float64.

## By op

A case that spells an op out in other ops counts for that op.

| Op | Passed | Refused | Random or rounded |
|---|---|---|---|
{rows}

## Ops that have no node test

{others}.
"""


def _op_name(case):
    node = case.model.graph.node[-1]
    return f"{node.domain}.{node.op_type}".lstrip(".")


def page():
    by_name = {case.name: case for case in node_cases.cases()}
    outcomes = node_cases.outcomes()
    all_counts = Counter(outcomes.values())
    common_counts = Counter()
    by_op = defaultdict(Counter)
    for name, case in by_name.items():
        common_counts[outcomes[name]] += node_cases.has_common_types(case)
        unexpanded = by_name.get(name.partition("_expanded")[0], case)
        by_op[_op_name(unexpanded)][outcomes[name]] += 1
    totals = [
        [title, *(f"{n:,}" for n in (c.total(), c[PASSED], c[REFUSED], c[RANDOM], c[ROUNDED]))]
        for title, c in (("Plain tensors, default domain", common_counts), ("All", all_counts))
    ]
    rows = [
        [f"`{op}`", *(str(n or "") for n in (c[PASSED], c[REFUSED], c[RANDOM] + c[ROUNDED]))]
        for op, c in sorted(by_op.items())
    ]
    tested = {node.op_type for case in by_name.values() for node in case.model.graph.node}
    return _TEMPLATE.format(
        version=".".join(onnx.__version__.split(".")[:2]),
        totals="\n".join(f"| {' | '.join(cells)} |" for cells in totals),
        rows="\n".join(f"| {' | '.join(cells)} |" for cells in rows),
        others=",\n".join(f"`{op}`" for op in sorted(TABLE.converters.keys() - tested)),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
