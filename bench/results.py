"""Saved results: one JSON file for each suite and implementation, with a record for each case."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.cache import CACHE_DIRECTORY
from bench.cases import BenchmarkCase

DEFAULT_RESULTS_DIRECTORY = CACHE_DIRECTORY / "results"
type Record = dict[str, Any]


@dataclass(frozen=True)
class Results:
    directory: Path

    def _get_path(self, suite: str, name: str) -> Path:
        return self.directory / suite / f"{name}.json"

    def read(self, suite: str, name: str) -> dict[str, Any]:
        path = self._get_path(suite, name)
        return json.loads(path.read_text()) if path.exists() else {}

    def update(self, suite: str, name: str, entries: dict[str, Any]) -> None:
        path = self._get_path(suite, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.read(suite, name) | entries, indent=1))

    def get_record(self, suite: str, implementation: str, case: BenchmarkCase) -> Record:
        return self.read(suite, implementation).get(str(case), {})
