"""Markdown tables of the saved results."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.cases import Table, Target, group_cases_by_implementation
from bench.formatting import format_duration, format_table, format_verdict
from bench.results import Record, Results
from bench.suites import SUITES

MAX_MEMORY_RATIO, MAX_SCRATCH_BYTES = 1.45, 64e6


@dataclass(frozen=True)
class Comparison:
    """The records of one target: the subject's, and those that it is compared with."""

    target: Target
    subject: Record
    peers: dict[str, Record]

    @property
    def best_peer(self) -> tuple[str, Record]:
        """The name and record of the fastest peer that was fully timed, or empty ones."""
        timed = [(name, record) for name, record in self.peers.items() if "rounds" in record]
        return min(timed, key=lambda entry: entry[1]["seconds"], default=("", {}))

    @property
    def speedup(self) -> float | None:
        _, record = self.best_peer
        return record["seconds"] / self.subject["seconds"] if record else None

    @property
    def is_met(self) -> bool | None:
        """None if there is no target, or no time to compare with."""
        target, subject = self.target, self.subject
        if target.max_latency and subject["max_latency"] > target.max_latency:
            return False
        if target.max_seconds and subject["seconds"] <= target.max_seconds:
            return True
        if target.min_speedup is None or self.speedup is None:
            return False if target.max_seconds else None
        has_lower_p99 = subject.get("p99", 0) <= self.best_peer[1].get("p99", 0)
        return self.speedup >= target.min_speedup and has_lower_p99


def load_comparisons(results: Results, suite: str, table: Table) -> list[Comparison]:
    """One for each target of ``table`` for which the subject has a time."""
    comparisons = []
    for target in table.targets:
        if target.baseline:
            peers = {"baseline": results.get_record(suite, table.subject, target.baseline)}
        else:
            names = table.peers or target.case.peers
            peers = {name: results.get_record(suite, name, target.case) for name in names}
        if "seconds" in (subject := results.get_record(suite, table.subject, target.case)):
            comparisons.append(Comparison(target, subject, peers))
    return comparisons


def _get_public_tables(suite: str) -> list[Table]:
    return [table for table in SUITES[suite] if not table.internal]


def _format_record(record: Record) -> str:
    if "seconds" not in record:
        return "failed" if record else "not run"
    text = ("~" if "eliminated" in record else "") + format_duration(record["seconds"])
    if "p99" in record:
        text += f", p99 {format_duration(record['p99'])}"
    if "max_latency" in record:
        text += f" after {record['warm_up_seconds']:.1f} s"
        text += f", max {format_duration(record['max_latency'])}"
    if "recall" in record:
        text += f", recall {record['recall']:.1%}"
    if "build_seconds" in record:
        text += f", built in {format_duration(record['build_seconds'])}"
    if record.get("agreement", 1) < 1:
        text += f" ({min(record['agreement'], 0.999):.1%} correct)"
    return text


def _format_row(comparison: Comparison, has_baseline: bool, detailed: bool) -> list[str]:
    target, (best_name, best), speedup = comparison.target, comparison.best_peer, comparison.speedup
    # Against exactknn's own baseline the ratio is inverted, to show the slowdown.
    relation, exponent = ("≤", -1) if has_baseline else ("≥", 1)
    limits = [
        target.min_speedup and f"{relation} {target.min_speedup**exponent:.3g}x",
        target.max_seconds and f"≤ {format_duration(target.max_seconds)}",
    ]
    latency_limit = f", max ≤ {format_duration(target.max_latency)}" if target.max_latency else ""
    stale_mark = "†" if best and best["run_id"] != comparison.subject["run_id"] else ""
    peer = f"{best_name} ({best['configuration']})" if detailed and best else best_name
    best_text = f"{peer} {_format_record(best)}" if best else ""
    other_peers = [
        f"{name} {_format_record(record)}"
        for name, record in comparison.peers.items()
        if name != best_name
    ]
    return [
        str(target.case) if target.case.operation != "import" else "import exactknn",
        _format_record(comparison.subject),
        (_format_record(best) if has_baseline else best_text) + stale_mark,
        f"{speedup**exponent:.2f}x" if speedup else "",
        " or ".join(filter(None, limits)) + latency_limit,
        format_verdict(comparison.is_met),
        ", ".join(other_peers),
    ]


def _format_section(results: Results, suite: str, table: Table, detailed: bool) -> list[str]:
    comparisons, target_count = load_comparisons(results, suite, table), len(table.targets)
    paragraphs = [f"#### {table.title}"]
    if comparisons:
        has_baseline = bool(table.targets[0].baseline) or table.peers == ("exactknn",)
        columns = ["baseline", "slowdown"] if has_baseline else ["best peer", "speedup"]
        header = ["case", table.subject, *columns, "target", "result", "other peers"]
        rows = [_format_row(comparison, has_baseline, detailed) for comparison in comparisons]
        width = 4 if not detailed else len(header) if any(row[-1] for row in rows) else -1
        paragraphs.append(format_table(header[:width], [row[:width] for row in rows]))
    speedups = [comparison.speedup for comparison in comparisons if comparison.speedup]
    if (min_mean := table.min_mean_speedup) and speedups:
        mean, lowest = geometric_mean(speedups), min(speedups)
        min_speedup = table.targets[0].min_speedup
        paragraphs.append(
            f"Geometric mean of {len(speedups)} of {target_count} cases: **{mean:.2f}x** (target "
            f"{min_mean}x, {format_verdict(mean >= min_mean)}). Lowest: {lowest:.2f}x "
            f"(target {min_speedup}x, {format_verdict(lowest >= min_speedup)})."
            if detailed
            else f"Geometric mean: {mean:.1f}x."
        )
    if len(comparisons) < target_count:
        paragraphs.append(f"**{target_count - len(comparisons)} cases failed or were not run.**")
    return paragraphs


def _format_memory_section(results: Results, suite: str) -> list[str]:
    rows = []
    for case in group_cases_by_implementation(SUITES[suite])["exactknn"]:
        record = results.get_record(suite, "exactknn", case)
        if case.operation == "search" and not case.cold and "seconds" in record:
            ratio, scratch = record["memory_ratio"], record["scratch_bytes"]
            rows.append(
                [
                    str(case),
                    f"{ratio:.3f}x, {format_verdict(ratio <= MAX_MEMORY_RATIO)}",
                    f"{scratch / 1e6:.1f} MB, {format_verdict(scratch < MAX_SCRATCH_BYTES)}",
                ]
            )
    limits = f"index / items, ≤ {MAX_MEMORY_RATIO}x", f"scratch, < {MAX_SCRATCH_BYTES / 1e6:g} MB"
    return ["#### Memory", format_table(["case", *limits], rows)]


def format_suite(results: Results, suite: str, detailed: bool = True) -> str:
    """If ``detailed``, it includes the internal tables, targets, verdicts and every peer."""
    machine = results.read(suite, "machine")
    if not machine:
        return "Not measured."
    paragraphs = ["**Reduced sizes: these times are not meaningful.**"] if machine["quick"] else []
    for table in SUITES[suite] if detailed else _get_public_tables(suite):
        paragraphs += _format_section(results, suite, table, detailed)
    if detailed and suite in ("headline", "scaling"):
        paragraphs += _format_memory_section(results, suite)
    text = "\n".join(paragraphs)
    if "~" in text:
        paragraphs.append("~ Estimated from a probe that was much slower than the best peer.")
    if "†" in text:
        paragraphs.append("† **For tuning only:** this time is from a different run.")
    return "\n\n".join([*paragraphs, _format_environment(results, [suite])])


def _format_environment(results: Results, suites: list[str]) -> str:
    machines = {results.read(suite, "machine")["machine"]: None for suite in suites}
    libraries = {
        record["library"]: None
        for suite in suites
        for name in group_cases_by_implementation(_get_public_tables(suite))
        for record in results.read(suite, name).values()
        if "library" in record
    }
    return f"{'; '.join(machines)}. {'; '.join(libraries)}."


def _format_summary_row(results: Results, suite: str, table: Table) -> list[str]:
    comparisons = load_comparisons(results, suite, table)
    assert len(comparisons) == len(table.targets), f"{table.title}: not all cases were timed"
    comparisons.sort(key=lambda comparison: comparison.speedup)
    speedups = [comparison.speedup for comparison in comparisons]
    losses = [comparison for comparison in comparisons if comparison.speedup < 1]
    details = [
        f"{comparison.target.case}: {_format_record(comparison.subject)}, "
        f"{comparison.best_peer[0]} {_format_record(comparison.best_peer[1])}"
        for comparison in losses or comparisons[:1]
    ]
    speedup_range = f"{speedups[0]:.2f}x" + (f" to {speedups[-1]:.1f}x" if speedups[1:] else "")
    mean = f"{geometric_mean(speedups):.1f}x"
    return [table.title, str(len(comparisons)), mean, speedup_range, "<br>".join(details)]


def format_summary(results: Results, suites: list[str]) -> str:
    """One row for each table, which lists every loss, or else the smallest speedup."""
    header = ["workload", "cases", "mean", "range", "every loss, or else the smallest speedup"]
    rows = [
        _format_summary_row(results, suite, table)
        for suite in suites
        for table in _get_public_tables(suite)
    ]
    return f"{format_table(header, rows)}\n\n{_format_environment(results, suites)}"


def update_page(path: Path, results: Results) -> None:
    """Replaces the text between ``<!-- SUITE ... -->`` and ``<!-- end -->``, if it was measured.

    A marker that names one suite gets its tables, and one that names several gets a summary.
    """

    def format_region(region: re.Match[str]) -> str:
        suites = region[1].split()
        if not all(results.read(suite, "machine") for suite in suites):
            return region[0]
        if len(suites) > 1:
            text = format_summary(results, suites)
        else:
            text = format_suite(results, suites[0], detailed=False)
        return f"<!-- {region[1]} -->\n\n{text}\n\n<!-- end -->"

    pattern = r"(?s)<!-- ([\w ]+) -->.*?<!-- end -->"
    path.write_text(re.sub(pattern, format_region, path.read_text()))
