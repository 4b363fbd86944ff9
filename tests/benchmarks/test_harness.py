import json

import numpy as np
import pytest
import torch

import tenon as tn
from benchmarks import chart, convergence, machine, page, report, results, workloads
from benchmarks.__main__ import main
from benchmarks.harness import TENON, Entrant, Row, Timing, Work, WorkerError, measure
from tests import needs


def copying(peer, count, variant=""):
    return Entrant(peer, "numpy", workloads.memory_copy, {"count": count}, variant)


def test_a_row_is_timed_printed_and_recorded(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert (
        main(["--only", "op, autograd", "--rounds", "2", "--threads", "1", "--json", str(path)])
        == 0
    )
    assert capsys.readouterr().out.splitlines()[2].startswith("| small op, autograd | ")
    timings = json.loads(path.read_text())["rows"]["small op, autograd"]
    assert {peer: len(t["seconds"]) for peer, t in timings.items()} == {TENON: 2, "PyTorch": 2}


def test_a_peers_fastest_variant_counts_and_memory_is_measured_per_process():
    entrants = [copying(TENON, 10**7), copying("peer", 10**7, "slow"), copying("peer", 10, "fast")]
    timings = measure(Row("copy", entrants), threads=1, rounds=3, turn_seconds=0.02)
    assert (timings["peer"].variant, len(timings["peer"].seconds)) == ("fast", 3)
    assert timings[TENON].peak_bytes - timings["peer"].peak_bytes == pytest.approx(8e7, rel=0.2)


def test_a_failing_entrant_is_named():
    with pytest.raises(WorkerError, match="peer ended with status 1"):
        measure(Row("copy", [copying(TENON, 1), copying("peer", -1)]), threads=1, rounds=1)


def test_the_table_gives_medians_spreads_ratios_and_verdicts():
    timings = {
        TENON: Timing("", "1", 10**7, 9 * 10**7, [0.009, 0.010, 0.011]),
        "peer": Timing("tuned", "1", 10**8, 15 * 10**7, [0.012]),
    }
    row = Row("work", [], {"peer": 1.3})
    assert list(report.time_lines(row, timings)) == [
        "| work | 10 ms ±10% | peer, tuned | 12 ms ±0% | 1.20x | ≥ 1.30x | **no** |"
    ]
    assert list(report.memory_lines(row, timings)) == [
        "| work | 90 MB (80) | peer, tuned | 150 MB (50) | **no** |"
    ]


def test_rows_are_averaged_and_compared_with_peak_rates():
    rows = [
        {peer: Timing("", "1", 0, 0, [seconds]) for peer, seconds in row.items()}
        for row in ({TENON: 1, "a": 2, "b": 3}, {TENON: 1, "a": 9, "b": 8})
    ]
    assert "| 4.00x | ≥ 1.25x | yes |" in report.mean_line("nets", 1.25, rows)
    line = report.limit_line("net", Work(4e9, 1e9, True), 0.5, machine.Limits(32e9, 8e9))
    assert line == "| net | 8 | 50% | 25.0% |"
    assert min(machine.limits(1)) > 0


LOSS = {
    TENON: Timing("", "1", 0, 10**8, [2, 4, 5]),
    "slow": Timing("", "1", 0, 2 * 10**9, [8, 8, 8]),
    "fast": Timing("compressed, one rank", "1", 0, 0, [3, 3, 2]),
}


def test_a_bar_names_the_faster_peer_and_spans_the_rounds(tmp_path):
    assert chart.bar(LOSS) == ("fast, compressed", 0.75, 0.4, 1.5)
    results.save(tmp_path / "run.json", {"compiled, net": LOSS}, threads=1, rounds=3)
    chart.main([str(tmp_path / "run.json"), "-o", str(tmp_path / "chart.png")])
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_of_the_manual_is_replaced_and_marks_losses():
    comment = "<!-- memory: compiled, (.*) -->\n\n"
    text = page.rewrite(f"{comment}| old |\n\nText.\n", {"compiled, net": LOSS, "other": LOSS})
    assert text.replace("\N{MULTIPLICATION SIGN}", "x").splitlines()[2:] == [
        "|  | Tenon | slow | Ratio | fast | Ratio | Tenon's memory | slow's |",
        "|---|---|---|---|---|---|---|---|",
        "| net | 4 s ±38% | 8 s ±0% | 2.00x | 3 s ±17% | **0.75x** | 100 MB | 2,000 MB |",
        "",
        "Text.",
    ]
    with pytest.raises(SystemExit, match="no row that matches"):
        page.rewrite(comment, {"other": LOSS})


@pytest.mark.parametrize("direction", ["forward", "reverse", "backward"])
def test_both_libraries_are_timed_on_the_same_scan(direction, monkeypatch):
    results = []
    for library in (tn, torch):
        monkeypatch.setattr(library, "rand", lambda *shape, lib=library: lib.ones(*shape))
        result = workloads.cumsum(library, [2, 3], 1, direction)()
        results.append((result[0] if direction == "backward" else result).tolist())
    assert results == [[[1, 2, 3] if direction == "forward" else [3, 2, 1]] * 2] * 2


def test_the_convergence_runs_start_from_the_same_loss(tmp_path, capsys):
    short = ["--steps", "3", "--batch-size", "8", "--test-images", "8"]
    convergence.main([*short, "--data", str(needs.fashion_mnist()), "--out", str(tmp_path)])
    assert capsys.readouterr().out.count("%") == 3
    first = np.loadtxt(tmp_path / "convergence-resnet18.csv", delimiter=",", skiprows=1)[0, 1:]
    np.testing.assert_allclose(first, first[-1], atol=1e-4)
