"""Reading, updating and storing the results."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..peers.case import Row

HERE = Path(__file__).parent

_MICROSECONDS = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}


def _load(name: str) -> dict[str, Any]:
    return dict(json.loads((HERE / f"{name}.json").read_text()))


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


class Results:
    """Each is by its benchmark's name."""

    def __init__(self) -> None:
        self.native = _load("native")  # of the C++ programs
        self.peers = {name: Row(name, **fields) for name, fields in _load("peers").items()}
        self.apart = _load("apart")  # a peer and its time, which no command of ours measures

    def update(self, run: Any) -> None:
        """Takes the JSON of a C++ program or of bench.peers. Benchmarks that it lacks, or skipped, stay as they are."""
        if isinstance(run, list):
            rows = [Row(**fields) for fields in run]
            if failed := [row.name for row in rows if row.failed or row.problems]:
                raise ValueError(f"a peer has no time in {', '.join(failed)}")
            self.peers |= {row.name: row for row in rows}
            return
        for entry in run["benchmarks"]:
            if entry.get("error_occurred") or entry.get("skipped") or entry["run_type"] != "iteration":
                continue
            name = re.sub(r"/(iterations:\d+|repeats:\d+|manual_time)", "", entry["name"])
            if not name.startswith("reference/"):
                kept = {key: entry[key] for key in ("TFLOP/s", "of_copy", "label") if entry.get(key)}
                self.native[name] = {"us": entry["real_time"] * _MICROSECONDS[entry["time_unit"]]} | kept

    def save(self) -> None:
        """A line for each benchmark, so that a diff shows what has changed."""
        peers = {name: {k: v for k, v in asdict(row).items() if v and k != "name"} for name, row in self.peers.items()}
        for name, entries in (("native", self.native), ("peers", peers)):
            lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(_rounded(value))}" for key, value in entries.items())
            (HERE / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
