"""Times `Collection` beside other embedded stores: ``python -m bench.collection [--quick]``.

The items are MiniLM embeddings with generated metadata. Each store runs in a process of its own,
in its fastest configuration that reaches 95% recall. The peers are those of
``bench/requirements-stores.txt``.
"""

import argparse
import itertools
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from bench import data, machine
from bench.formatting import format_duration, format_table, format_verdict
from bench.results import Record
from bench.stores import STORES, Condition, Corpus, K
from bench.timing import Measurement, time_call

QUERY_COUNT = 200
MIN_RECALL = 0.95
TIMEOUT_SECONDS = 235  # For the whole run. A store that times out keeps its completed cases.
CASE_SECONDS = 0.4

# For each case, the filter of the query with a given index.
FILTERS: dict[str, Callable[[int], Condition | None]] = {
    "No filter": lambda index: None,
    "50%": lambda index: Condition("year", ">=", 2015, 0.5),
    "10%": lambda index: Condition("tenant", "=", f"tenant-{index % 10}", 0.1),
    "0.1%": lambda index: Condition("owner", "=", f"user-{index}", 0.001),
}

type Records = dict[str, Record]  # By case.


def make_corpus(quick: bool) -> tuple[Corpus, np.ndarray]:
    """Documents of four chunks, which share all metadata except ``chunk`` and ``text``."""
    size, rng = 2000 if quick else 100_000, np.random.default_rng(0)
    items, queries = data.load_dataset("minilm_sample" if quick else "minilm")
    documents = rng.permutation(size // 4).tolist()
    years, tenants = rng.integers((2005, 0), (2025, 10), (len(documents), 2)).T.tolist()
    glosses, keys, metadata = data.read_wordnet_glosses(), [], []
    for row in range(size):
        index, chunk = divmod(row, 4)
        doc = documents[index]
        keys.append(f"doc-{doc}#{chunk}")
        metadata.append({
            "doc": doc, "chunk": chunk, "year": years[index], "tenant": f"tenant-{tenants[index]}",
            "owner": f"user-{doc % 1000}", "tags": [f"topic-{doc % 37}", f"lang-{doc % 3}"],
            "text": glosses[row],
        })  # fmt: skip
    return Corpus(keys, items[:size].copy(), metadata), queries[:QUERY_COUNT]


def emit_record(**record: object) -> None:
    """Sends a record to the parent process, which parses it in `run_job`."""
    print("RESULT", json.dumps(record), flush=True)


def time_calls(call: Callable, inputs: list[tuple], budget_seconds: float) -> Measurement:
    """The median seconds over rotating ``inputs``, and the answers to those that were used."""
    call(*inputs[-1])
    times, answers, deadline = [], [], time.perf_counter() + budget_seconds
    for arguments in itertools.cycle(inputs):
        seconds, answer = time_call(call, *arguments)
        times.append(seconds)
        if len(answers) < len(inputs):
            answers.append(answer)
        if len(times) >= 3 and time.perf_counter() > deadline:
            break
    return Measurement(statistics.median(times), answers)


def make_recall_function(corpus: Corpus) -> Callable[[list[tuple], list], float]:
    """The function raises for a hit that has wrong metadata or does not pass its filter."""
    row_by_key = {key: row for row, key in enumerate(corpus.keys)}
    columns = {
        field: np.array([metadata[field] for metadata in corpus.metadata])
        for field in ("year", "tenant", "owner")
    }
    norms = np.linalg.norm(corpus.vectors, axis=1)

    def compute_recall(inputs: list[tuple], answers: list) -> float:
        correct_count = expected_count = 0
        products = np.stack([query for query, _ in inputs[: len(answers)]]) @ corpus.vectors.T
        for (_, where), hits, scores in zip(inputs, answers, products / norms, strict=False):
            passes = where.to_predicate()(columns) if where else np.ones(len(scores), bool)
            count = min(K, passes.sum())
            kth_score = np.partition(scores[passes], -count)[-count] if count else np.inf
            for key, metadata in dict(hits).items():
                row = row_by_key[key]
                fields = corpus.metadata[row].items()
                if not passes[row] or any(metadata[field] != value for field, value in fields):
                    raise AssertionError(f"the hit {key} has wrong metadata, or fails {where}")
                correct_count += scores[row] >= kth_score - 1e-5  # Allows for ties and rounding.
            expected_count += count
        return float(correct_count / expected_count)

    return compute_recall


def time_store(name: str, quick: bool, directory: Path) -> None:
    (corpus, queries), budget_seconds = make_corpus(quick), 0.02 if quick else CASE_SECONDS
    (directory / "warm_up").mkdir()
    small_corpus = Corpus(corpus.keys[:300], corpus.vectors[:300], corpus.metadata[:300])
    STORES[name](small_corpus, directory / "warm_up")  # So that the load time excludes imports.
    seconds, configurations = time_call(STORES[name], corpus, directory)
    emit_record(case="load", seconds=seconds)
    compute_recall = make_recall_function(corpus)
    for case, make_filter in FILTERS.items():
        inputs, trials = [(query, make_filter(index)) for index, query in enumerate(queries)], []
        for configuration, search in configurations.items():
            time.sleep(
                budget_seconds / 2
            )  # Until the BLAS threads of compute_recall stop spinning.
            seconds, answers = time_calls(search, inputs, budget_seconds)
            recall = compute_recall(inputs, answers)
            trials.append((-min(recall, MIN_RECALL), seconds, recall, configuration))
        _, seconds, recall, configuration = min(trials)
        if name == "Collection" and recall != 1:
            raise AssertionError(f"expected recall 1 for {case}, got {recall}")
        emit_record(case=case, seconds=seconds, recall=recall, configuration=configuration)
    if name == "Collection":
        time_baselines(corpus, queries, directory, budget_seconds)


def time_baselines(
    corpus: Corpus, queries: np.ndarray, directory: Path, budget_seconds: float
) -> None:
    """Times a search of a bare index, and an upsert beside a plain SQLite commit."""
    from exactknn import Collection, NearestNeighbor

    index = NearestNeighbor(corpus.vectors, "cosine")
    index.optimize()
    inputs = [(query, K) for query in queries]
    emit_record(case="index", seconds=time_calls(index.search, inputs, budget_seconds).seconds)
    database = sqlite3.connect(directory / "baseline.db", isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "CREATE TABLE items (key TEXT PRIMARY KEY, vector BLOB, metadata TEXT)"
    )
    upsert_times, commit_times, statement = [], [], "REPLACE INTO items VALUES (?, ?, ?)"
    with closing(database), Collection(directory / "docs.db") as docs:
        for row, vector in enumerate(corpus.vectors[: round(1500 * budget_seconds)]):
            key, metadata = f"new-{row}", corpus.metadata[row]
            upsert_times.append(time_call(docs.upsert, key, vector, metadata).seconds)
            values = (key, vector.tobytes(), json.dumps(metadata))
            commit_times.append(time_call(database.execute, statement, values).seconds)
    emit_record(case="upsert", seconds=statistics.median(upsert_times))
    emit_record(case="commit", seconds=statistics.median(commit_times))


def time_open_at_each_size(quick: bool, directory: Path) -> Records:
    """Grows one file to ten times the corpus, and opens it in new processes at three sizes."""
    from exactknn import Collection

    corpus, records = make_corpus(quick)[0], {}
    with Collection(directory / "docs.db") as docs:
        for multiple in range(1, 11):
            keys = [f"{multiple}/{key}" for key in corpus.keys]
            docs.upsert(keys, corpus.vectors, corpus.metadata)
            for job in ("read", "open") if multiple in (1, 3, 10) else ():
                records |= run_job(job, quick, directory, timeout=60)
    return records


def time_open(job: str, path: Path) -> None:
    """Times ``Collection(path)`` for the job "open", and reading every row for "read"."""
    from exactknn import Collection

    def read_rows(path: Path) -> list:
        return sqlite3.connect(path).execute("SELECT * FROM items").fetchall()

    Collection().search([1])  # Triggers the lazy imports.
    initial_bytes = machine.get_resident_bytes()
    machine.reset_peak_memory()
    seconds, items = time_call(read_rows if job == "read" else Collection, path)
    peak_bytes = machine.get_resident_bytes("VmHWM") - initial_bytes
    count = len(items)
    emit_record(case=f"{job} {count}", seconds=seconds, item_count=count, peak_bytes=peak_bytes)


def run_job(job: str, quick: bool, directory: str | Path, timeout: float) -> Records:
    """Runs ``job`` in a new process, and returns the records that it emitted."""
    command = [sys.executable, "-m", "bench.collection", f"--job={job}", f"--directory={directory}"]
    command += ["--quick"] * quick
    environment = machine.make_environment("faiss" if "Faiss" in job else "")
    environment |= {"ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, timeout=max(timeout, 0.1)
        )
        output = process.stdout
        error = process.returncode and (process.stderr.decode().splitlines() or ["killed"])[-1]
    except subprocess.TimeoutExpired as expired:
        output, error = expired.stdout or b"", "timed out"
    if error:
        print(f"- {job}: {error}", flush=True)
    lines = [line[7:] for line in output.splitlines() if line.startswith(b"RESULT ")]
    return {record["case"]: record for record in map(json.loads, lines)}


def format_store_table(results: dict[str, Records]) -> str:
    def format_record(record: Record | None) -> str:
        if not record:
            return "not run"
        text = format_duration(record["seconds"])
        if "configuration" in record:
            text += f" ({record['configuration']}; recall {record['recall']:.2f})"
        return text

    rows = [
        [name, *(format_record(records.get(case)) for case in ("load", *FILTERS))]
        for name, records in results.items()
    ]
    return format_table(["Store", "Loading", *FILTERS], rows)


def format_target_table(results: dict[str, Records], open_records: Records) -> str:
    times = {case: record["seconds"] for case, record in results["Collection"].items()}
    peers, rows = {name: results[name] for name in results if name != "Collection"}, []

    def add_row(name: str, ratio: float, minimum: float = 0, maximum: float = np.inf) -> None:
        target = f"at least {minimum}x" if minimum else f"at most {maximum}x"
        rows.append([name, f"{ratio:.2f}x", target, format_verdict(minimum <= ratio <= maximum)])

    for case in FILTERS:
        peer_times = [(peers[name][case]["seconds"], name) for name in peers if case in peers[name]]
        if peer_times:
            best_seconds, name = min(peer_times)
            minimum = 2 if case == "No filter" else 10
            add_row(f"{case}: speedup over {name}", best_seconds / times[case], minimum)
        if case != "No filter":
            name = f"{case}: time over an unfiltered index, {format_duration(times['index'])}"
            add_row(name, times[case] / times["index"], maximum=2)
    if chroma := peers["Chroma"].get("load"):
        add_row("Loading: speedup over Chroma", chroma["seconds"] / times["load"], 5)
    name = f"One upsert, {format_duration(times['upsert'])}: time over a plain SQLite commit"
    add_row(name, times["upsert"] / times["commit"], maximum=2)
    for case, record in open_records.items():
        if case.startswith("open") and (read := open_records.get(f"read {record['item_count']}")):
            name = f"Opening {record['item_count']:,} items: time over reading every row"
            add_row(name, record["seconds"] / read["seconds"], maximum=2)
    return format_table(["Operation", "Measured", "Target", "Result"], rows)


def format_open_table(open_records: Records) -> str:
    rows = []
    for case, record in open_records.items():
        if case.startswith("open"):
            count, seconds = record["item_count"], record["seconds"]
            durations = map(format_duration, (seconds, seconds / count))
            rows.append([f"{count:,}", *durations, f"{record['peak_bytes'] / count:,.0f}"])
    return format_table(["Items", "Opening", "Per item", "Peak bytes per item"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="test the harness at small sizes")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--directory", type=Path, help="where stores are written: on a real disk")
    options = parser.parse_args()
    if options.job in ("open", "read"):
        return time_open(options.job, options.directory / "docs.db")
    if options.job:
        return time_store(options.job, options.quick, options.directory)

    size = len(make_corpus(options.quick)[0].keys)  # Fills the cache before the timeout starts.
    print(f"{size:,} items, one query, ten hits with metadata. {machine.describe()}\n")
    deadline, results = time.monotonic() + TIMEOUT_SECONDS, {}
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        open_records = time_open_at_each_size(options.quick, Path(directory))
    for name in STORES:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            results[name] = run_job(name, options.quick, directory, deadline - time.monotonic())
    if "commit" not in results["Collection"]:
        sys.exit("the Collection job failed")
    tables = format_store_table(results), format_target_table(results, open_records)
    print(*tables, format_open_table(open_records), sep="\n\n")


if __name__ == "__main__":
    main()
