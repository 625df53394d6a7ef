"""Times the drop-in replacements, the input forms and the command line against their targets.

    python -m bench.dropin [--quick]

Each job runs in a process of its own, and returns its measurements by name.
"""

import argparse
import functools
import importlib
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import data, machine
from bench.formatting import format_duration, format_table, format_verdict
from bench.timing import Measurement, time_call

K = 10


class Comparison(NamedTuple):
    task: str
    measurement: Measurement
    baseline_name: str
    baseline: Measurement
    max_ratio: float | None  # The target for the time divided by the baseline's.
    min_agreement: float = 1  # The fraction of equal answers. Peers differ in rounding and ties.


def time_interleaved(
    quick: bool, rounds: int, **calls: Callable[[], Any]
) -> dict[str, Measurement]:
    """Median times of calls that alternate, so that drift in the machine's speed affects all."""
    times, results = {name: [] for name in calls}, {}
    for _ in range(1 if quick else rounds):
        for name, call in calls.items():
            seconds, results[name] = time_call(call)
            times[name].append(seconds)
    return {name: Measurement(statistics.median(times[name]), results[name]) for name in calls}


def load_vectors(name: str, quick: bool) -> data.Dataset:
    if not quick:
        return data.load_dataset(name)
    vectors = np.random.default_rng(0).standard_normal((3100, 32), np.float32)
    return data.Dataset(vectors[100:], vectors[:100])


def time_faiss(quick: bool, library: str) -> dict[str, dict[str, Measurement]]:
    """exactknn's Faiss interface beside `NearestNeighbor`, or Faiss alone."""
    import exactknn

    items, queries = load_vectors("fashion", quick)
    # Halfway between two squared distances of integer pixels, so that < and <= agree.
    squared_radius = int(np.median(exactknn.knn(items, queries, K, "l2").scores[:, 0]) ** 2) + 0.5
    module = importlib.import_module("exactknn.faiss" if library == "exactknn" else "faiss")
    flat = module.IndexFlatL2(items.shape[1])
    flat.add(items)
    native = exactknn.NearestNeighbor(items, "l2") if library == "exactknn" else None
    single_queries = np.split(queries[:100], 100)
    tasks = {
        "1,000 queries": {
            "flat": lambda: flat.search(queries, K)[1],
            "native": lambda: native.search(queries, K).ids,
        },
        "100 single queries": {
            "flat": lambda: np.vstack([flat.search(query, K)[1] for query in single_queries]),
            "native": lambda: np.vstack([native.search(query, K).ids for query in single_queries]),
        },
        # Compares counts, since one count that Faiss rounds differently shifts all later offsets.
        "`range_search`": {
            "flat": lambda: np.diff(flat.range_search(queries, squared_radius)[0]),
            "native": lambda: np.diff(
                native.search_threshold(queries, squared_radius**0.5).offsets
            ),
        },
    }
    if library != "exactknn":
        return {task: time_interleaved(quick, 2, flat=tasks[task]["flat"]) for task in tasks}
    time_interleaved(quick, 8, **tasks["1,000 queries"])  # Until both have optimized themselves.
    return {task: time_interleaved(quick, 9, **calls) for task, calls in tasks.items()}


def load_classification_data(name: str, quick: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training rows, their labels, and rows to predict."""
    if name == "fashion" and not quick:
        pixels = data.read_fashion_images().astype(np.float32)
        return pixels[:60_000], data.read_fashion_training_labels(), pixels[60_000:]
    row_count = 2000 if quick else 200_000
    points = np.random.default_rng(0).normal(size=(row_count + row_count // 4, 3))
    return points[:row_count], (points[:row_count] > 0) @ [1, 2, 4], points[row_count:]


def time_classifier(quick: bool, library: str) -> dict[str, Measurement]:
    module_name = "exactknn.sklearn" if library == "exactknn" else "sklearn.neighbors"
    classifier_class = importlib.import_module(module_name).KNeighborsClassifier

    def fit_and_predict(arrays: tuple[np.ndarray, ...], **options: Any) -> np.ndarray:
        return classifier_class(**options).fit(*arrays[:2]).predict(arrays[2])

    fashion, points = (
        functools.partial(fit_and_predict, load_classification_data(name, quick))
        for name in ("fashion", "points")
    )
    fit_and_predict(load_classification_data("points", quick=True))  # Triggers the lazy imports.
    measurements = time_interleaved(quick, 3 if library == "exactknn" else 1, fashion=fashion)
    parallel_points = functools.partial(points, n_jobs=-1)
    return measurements | time_interleaved(quick, 5, points=points, parallel_points=parallel_points)


def time_input_forms(quick: bool, library: str) -> dict[str, Measurement]:
    import datasets
    import pyarrow as pa

    import exactknn.sklearn

    items, queries = load_vectors("fashion", quick)
    offsets = np.arange(0, items.size + 1, items.shape[1], dtype=np.int32)
    column = pa.ListArray.from_arrays(offsets, items.ravel())
    dataset = datasets.Dataset(pa.table({"embedding": column}), fingerprint="bench")
    forms = {"NumPy": items, "Arrow": column, "Hugging Face": dataset["embedding"]}

    def build_index(form: Any) -> np.ndarray:
        return exactknn.NearestNeighbor(form, "l2").get([0, len(items) - 1])

    estimator = exactknn.sklearn.NearestNeighbors(metric="cosine").fit(items)
    builds = {name: functools.partial(build_index, form) for name, form in forms.items()}
    return time_interleaved(quick, 7, **builds) | time_interleaved(
        quick,
        21,
        zero_query=lambda: estimator.kneighbors(0 * queries[:1])[0],
        ordinary_query=lambda: estimator.kneighbors(queries[:1])[0],
    )


def write_item_files(items: np.ndarray, directory: Path) -> None:
    """Writes ``items.SUFFIX`` in each format, and the values of the bvecs file to ``bytes.npy``."""
    import pyarrow as pa
    from pyarrow import parquet

    import exactknn

    row_count, dim = items.shape
    byte_items = np.clip(128 + 32 * items, 0, 255).astype(np.uint8)
    for suffix, values in (("fvecs", items), ("bvecs", byte_items)):
        records = np.empty(row_count, [("length", "<i4"), ("values", values.dtype, dim)])
        records["length"], records["values"] = dim, values
        records.tofile(directory / f"items.{suffix}")
    np.save(directory / "items.npy", items)
    np.save(directory / "bytes.npy", byte_items)
    column = pa.FixedSizeListArray.from_arrays(items.ravel(), dim)
    parquet.write_table(pa.table({"embedding": column}), directory / "items.parquet")
    exactknn.NearestNeighbor(items, "l2").save(directory / "items.safetensors")


def time_command_line(quick: bool, library: str) -> dict[str, tuple[Measurement, Measurement]]:
    """Items with the shape of SIFT1M, in each format, in the page cache."""
    import exactknn
    from exactknn._cli import main

    def search_mapped(path: Path, queries: np.ndarray) -> np.ndarray:
        return exactknn.knn(np.load(path, mmap_mode="r"), queries, K, "l2").ids

    def run_command(path: Path, queries: np.ndarray) -> np.ndarray:
        queries_path, output_path = path.with_name("queries.npy"), path.with_name("output.npz")
        np.save(queries_path, queries)
        if main(["search", str(path), str(queries_path), "--measure=l2", "-o", str(output_path)]):
            raise RuntimeError(f"the search of {path.name} failed")
        with np.load(output_path) as output:
            return output["ids"]

    items, results = load_vectors("gaussian", quick).items, {}
    with tempfile.TemporaryDirectory() as directory:
        write_item_files(items, Path(directory))
        for query_count, rounds in ((100, 3), (10_000, 1)):
            shape = min(query_count, len(items)), items.shape[1]
            float_queries = np.random.default_rng(1).standard_normal(shape, np.float32)
            for array_name, queries, suffixes in (
                ("items.npy", float_queries, ("npy", "fvecs", "parquet", "safetensors")),
                ("bytes.npy", 128 + 32 * float_queries, ("bvecs",)),
            ):
                calls = {
                    suffix: functools.partial(
                        run_command, Path(directory, f"items.{suffix}"), queries
                    )
                    for suffix in suffixes
                }
                knn = functools.partial(search_mapped, Path(directory, array_name), queries)
                times = time_interleaved(quick, rounds, knn=knn, **calls)
                for suffix in suffixes:
                    results[f"`.{suffix}`, {query_count:,} queries"] = times[suffix], times["knn"]
    return results


JOBS = {
    job.__name__: job for job in (time_faiss, time_classifier, time_input_forms, time_command_line)
}


def run_in_subprocess(job: Callable[..., Any], quick: bool, library: str = "exactknn") -> Any:
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-m", "bench.dropin", "--job", job.__name__, library, file.name]
        environment = machine.make_environment(library)
        subprocess.run(command + ["--quick"] * quick, env=environment, check=True)
        return pickle.load(file)


def run_comparisons(quick: bool) -> Iterator[Comparison]:
    times, peer = (run_in_subprocess(time_faiss, quick, name) for name in ("exactknn", "faiss"))
    for task, pair in times.items():
        name = f"`exactknn.faiss`, Fashion-MNIST, {task}"
        yield Comparison(name, pair["flat"], "`NearestNeighbor`", pair["native"], 1.1)
        yield Comparison(name, pair["flat"], "Faiss", peer[task]["flat"], None, 0.99)

    times, peer = (
        run_in_subprocess(time_classifier, quick, name) for name in ("exactknn", "sklearn")
    )
    for key, task, baseline_name, max_ratio in (
        ("fashion", "Fashion-MNIST", "scikit-learn's default", 1 / 4),
        ("points", "3 dimensions", "scikit-learn's default", 1),
        ("parallel_points", "3 dimensions", "scikit-learn, `n_jobs=-1`", None),
    ):
        name = f"Classifier, fit and predict, {task}"
        yield Comparison(name, times[key], baseline_name, peer[key], max_ratio, 0.999)

    times = run_in_subprocess(time_input_forms, quick)
    for form in ("Arrow", "Hugging Face"):
        name = f"Build from a column, {form}"
        yield Comparison(name, times[form], "from NumPy", times["NumPy"], 1.1)
    # The expected distances of a zero query are all 1.
    ordinary = times["ordinary_query"]._replace(result=np.ones((1, 5)))
    name = "One all-zero cosine query"
    yield Comparison(name, times["zero_query"], "an ordinary query", ordinary, 1)

    for task, (command, knn) in run_in_subprocess(time_command_line, quick).items():
        yield Comparison(f"`exactknn search`, 1M x 128, {task}", command, "`knn`, mapped", knn, 1.3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="test the harness at small sizes")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job, library, path = options.job
        Path(path).write_bytes(pickle.dumps(JOBS[job](options.quick, library)))
        return 0
    rows, has_mismatch = [], False
    for task, actual, name, baseline, max_ratio, min_agreement in run_comparisons(options.quick):
        ratio, agreement = (
            actual.seconds / baseline.seconds,
            np.mean(actual.result == baseline.result),
        )
        target = f"≤ {max_ratio:g}: {format_verdict(ratio <= max_ratio)}" if max_ratio else ""
        has_mismatch |= (is_mismatch := agreement < min_agreement)
        times = [format_duration(actual.seconds), name, format_duration(baseline.seconds)]
        agreement_text = f"{agreement:.2%}{' **wrong**' if is_mismatch else ''}"
        rows.append([task, *times, f"{ratio:.2f}", target, agreement_text])
    note = " Reduced sizes: these times are not meaningful." * options.quick
    header = ["Task", "exactknn", "Baseline", "Its time", "Ratio", "Target", "Equal answers"]
    print(f"{machine.describe()}.{note}\n\n{format_table(header, rows)}")
    return int(has_mismatch)


if __name__ == "__main__":
    sys.exit(main())
