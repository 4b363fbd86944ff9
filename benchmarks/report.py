"""Formats benchmark results as Markdown tables."""

import statistics
from collections.abc import Iterator

from benchmarks.harness import TENON, Row, Timing, Work
from benchmarks.machine import Limits
from benchmarks.results import faster_peer, speedup


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(*cells: str) -> str:
    return f"{line(*cells)}\n{'|---' * len(cells)}|"


TIME_HEADER = header("Row", TENON, "Peer", "Peer's time", "Tenon's speed", "Target", "Met")
MEMORY_HEADER = header("Peak memory (above the import)", TENON, "Peer", "Peer's memory", "Met")
LIMIT_HEADER = header("Against the machine", "GFLOP/s", "Of peak", "Weights, of bandwidth")


def format_time(timing: Timing) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next((pair for pair in units if timing.median >= pair[1]), units[-1])
    return f"{timing.median / size:.3g} {unit} ±{timing.spread:.0%}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}\N{MULTIPLICATION SIGN}"


def _verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def _peers(timings: dict[str, Timing]) -> Iterator[tuple[str, str, Timing]]:
    for peer, timing in timings.items():
        if peer != TENON:
            yield peer, f"{peer}, {timing.variant}" if timing.variant else peer, timing


def time_lines(row: Row, timings: dict[str, Timing]) -> Iterator[str]:
    ours = timings[TENON]
    if row.max_seconds is not None:
        met = _verdict(ours.median < row.max_seconds)
        yield line(row.name, format_time(ours), "", "", "", f"< {row.max_seconds} s", met)
    for peer, title, theirs in _peers(timings):
        speed = speedup(timings, peer)
        target_speed = row.speedups.get(peer)
        target = (
            (f"≥ {target_speed:.2f}x", _verdict(speed >= target_speed))
            if target_speed
            else ("", "")
        )
        yield line(
            row.name, format_time(ours), title, format_time(theirs), f"{speed:.2f}x", *target
        )


def memory_lines(row: Row, timings: dict[str, Timing]) -> Iterator[str]:
    """Compare peak memory. The import's share is left out, as it favours the smaller library."""

    def used(timing: Timing) -> int:
        return timing.peak_bytes - timing.imported_bytes

    def memory(timing: Timing) -> str:
        return f"{timing.peak_bytes / 1e6:.0f} MB ({used(timing) / 1e6:.0f})"

    ours = timings[TENON]
    for _, title, theirs in _peers(timings):
        met = _verdict(used(ours) <= row.memory_share * used(theirs))
        yield line(row.name, memory(ours), title, memory(theirs), met)


def mean_line(name: str, target_speed: float, rows: list[dict[str, Timing]]) -> str:
    """The geometric mean of Tenon's speedup over the faster peer of each row."""
    speed = statistics.geometric_mean(speedup(timings, faster_peer(timings)) for timings in rows)
    title, target = f"{name}, geometric mean of {len(rows)}", f"≥ {target_speed:.2f}x"
    return line(
        title, "", "the faster", "", f"{speed:.2f}x", target, _verdict(speed >= target_speed)
    )


def limit_line(name: str, work: Work, seconds: float, limits: Limits) -> str:
    rate, peak = work.flops / seconds, limits.flops / (2 if work.is_float64 else 1)
    share = work.bytes / seconds / limits.bandwidth
    return line(name, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}", f"{share:.1%}")
