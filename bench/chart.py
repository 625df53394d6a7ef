"""The README's chart: the headline speedups, from the saved results."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.cases import Table
from bench.report import load_comparisons
from bench.results import Results
from bench.suites.common import make_targets
from bench.suites.search import COLD_CASES, HOT_CASES

DATA_LABELS = {
    "minilm": "MiniLM sentences",
    "fashion": "Fashion-MNIST",
    "xlmr": "XLM-R tokens",
    "gaussian": "Gaussian",
}
PEER_LABELS = {"numpy": "NumPy", "torch": "PyTorch"}
SERIES = {  # (batch_size, cold): (label, color)
    (1, False): ("1 query, in a loop", "#08306b"),
    (1, True): ("1 query, cold caches", "#2171b5"),
    (16, False): ("16 queries", "#6baed6"),
    (1000, False): ("1000 queries", "#c6dbef"),
}


def draw_chart(results: Results, path: Path) -> None:
    table = Table("", make_targets(HOT_CASES + COLD_CASES, None))
    comparisons = [entry for entry in load_comparisons(results, "headline", table) if entry.speedup]
    if len(comparisons) < len(table.targets):
        raise SystemExit("The chart needs every case of the headline suite: run that first.")
    figure = Figure(figsize=(8, 5.4), dpi=150, layout="constrained")
    axes = figure.subplots()
    for offset, (key, (label, color)) in enumerate(SERIES.items()):
        series = [
            entry
            for entry in comparisons
            if (entry.target.case.batch_size, entry.target.case.cold) == key
        ]
        positions = [index + 0.21 * (offset - 1.5) for index in range(len(series))]
        speedups = [entry.speedup for entry in series]
        bars = axes.barh(positions, speedups, 0.19, color=color, label=label)
        bar_labels = [
            f"{speedup:.1f}x {PEER_LABELS.get(peer, peer.title())}"
            for speedup, peer in ((entry.speedup, entry.best_peer[0]) for entry in series)
        ]
        axes.bar_label(bars, bar_labels, padding=4, fontsize=9)
    tick_labels = [
        f"{DATA_LABELS[data.source]}\n{row_count:,} x {dim}, {data.measure}"
        for data, row_count, dim in (
            (entry.target.case.data, *entry.subject["shape"]) for entry in series
        )
    ]
    axes.set_yticks(range(len(tick_labels)), tick_labels)
    axes.invert_yaxis()
    axes.axvline(1, color="0.25", linestyle="--", linewidth=1)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    machine = results.read("headline", "machine")["machine"]
    axes.set_xlabel(f"Speedup over the fastest peer (dashed: equal)\n{machine}", fontsize=9)
    axes.set_title("An optimized index against the fastest other exact search, k=10", loc="left")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)
