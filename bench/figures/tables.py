"""Fills the tables of a page. `<!-- table: KIND ARGUMENTS -->` starts one, and `<!-- end -->` ends it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..peers.case import Row
from ..peers.report import markdown, microseconds, table
from .results import Results

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "docs/reference/benchmarks.md", ROOT / "docs/reference/peers.md"]

_HEADLINES = {  # each with the names of its benchmarks
    "a whole U-Net or LiDAR backbone, training": r"network/\w+/train/\w+",
    "the same, after `fuse`": r"network/.*/fuse",
    "the same, after `compile`": r"network/.*/train/.*/compile",
    "the same networks, inference": r"network/\w+/infer/\w+",
    "inference after `compile`": r"network/.*/infer/.*/compile",
    "inference after `freeze`": r"network/.*/freeze",
    "sparse convolution, forward": r"sparse_conv_forward/.*",
    "sparse convolution, backward": r"sparse_conv_(backward|input_grad|weight_grad)/.*",
    "neighbour map and plan": r"map_and_plan/.*",
    "BatchNorm with a residual and ReLU": r"batch_norm_.*",
    "LayerNorm with SiLU": r"layer_norm_.*",
    "Adam, one tensor": r"adam/\w+/dense",
    "Adam, a list of tensors": r"adam/\w+/list.*",
    "Adam with 8-bit moments": r"adam/\w+/compact.*",
    "Adam, skipping zero gradients": r"adam/\w+/masked.*",
    "DyT, forward": r"dyt_forward/.*",
    "DyT, backward": r"dyt_backward/.*",
    "conv state update, forward": r"recurrent_state_forward/.*",
    "conv state update, backward": r"recurrent_state_backward/.*",
    "causal convolution, forward and decoding": r"causal_conv_(forward|update)/.*",
    "causal convolution, backward": r"causal_conv_backward/.*",
    "Gated DeltaNet's prefill": r"gated_delta_forward/.*",
    "Gated DeltaNet's backward pass": r"gated_delta_backward/.*",
    "Gated DeltaNet's decode step": r"gated_delta_step/.*",
    "the host's time for a tiny call, with autograd": r"host_time/.*",
}


def _span(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in ordered[:1] + ordered[-1:]))


def headline_rows(results: Results) -> dict[str, list[Row]]:
    return {
        title: [row for name, row in results.peers.items() if re.fullmatch(names, name)]
        for title, names in _HEADLINES.items()
    }


def _headline(results: Results) -> str:
    lines = [["call", "fastest peer", "our speed over it", "over FlexGEMM"]]
    for title, rows in headline_rows(results).items():
        peers = sorted({row.fastest_peer() or "" for row in rows})
        apart = [
            time / results.native[name]["us"]
            for name, (peer, time) in results.apart.items()
            if peer == "FlexGEMM" and re.fullmatch(_HEADLINES[title], name)
        ]
        lines.append([title, ", ".join(peers), _span(row.speed_up() or 0 for row in rows), _span(apart)])
    return markdown(lines, 2)


def _cells(entry: dict[str, Any]) -> list[str]:
    """The time, the two kinds of rate, and the note."""
    return [
        microseconds(entry["us"]),
        f"{entry['TFLOP/s']:.0f}" if "TFLOP/s" in entry else "",
        f"{entry['of_copy']:.0%}" if "of_copy" in entry else "",
        re.sub(r"(\.\d\d)\d+", r"\1", entry.get("label", "")),
    ]


def _calls(results: Results, *calls: str) -> str:
    """A line for each case, and columns for each call. A column that no case fills is left out."""
    columns: list[tuple[str, dict[str, str]]] = []
    for call in calls:
        own = {name.partition("/")[2]: _cells(e) for name, e in results.native.items() if name.startswith(f"{call}/")}
        for i, title in enumerate((f"`{call}`, us", "TFLOP/s", "share of copy", "note")):
            if cells := {case: line[i] for case, line in own.items() if line[i]}:
                columns.append((title, cells))
    cases = dict.fromkeys(case for _, cells in columns for case in cells)
    lines = [[f"`{case}`", *(cells.get(case, "") for _, cells in columns)] for case in cases]
    return markdown([["case", *(title for title, _ in columns)], *lines])


def _sweep(results: Results) -> str:
    """A label starts with the worst ratio."""
    passes = ("forward", "input_grad", "weight_grad")
    cases: dict[str, dict[str, str]] = {}
    for name, entry in results.native.items():
        if name.startswith("channel_sweep/"):
            _, kind, which, side = name.split("/")
            cases.setdefault(f"`{kind}/{side}`", {})[which] = entry["label"].split()[0]
    return markdown([["case", *passes], *([name, *(c.get(p, "") for p in passes)] for name, c in cases.items())])


def _apart(results: Results) -> str:
    lines = [
        [f"`{name}`", peer, microseconds(time), f"{time / results.native[name]['us']:.2f}"]
        for name, (peer, time) in results.apart.items()
    ]
    return markdown([["benchmark", "peer", "its time, us", "our speed over it"], *lines], 2)


def filled(page: str, results: Results) -> str:
    """The page, with every table written anew."""

    def fill(found: re.Match[str]) -> str:
        kind, *arguments = found[2].split()
        if kind == "peers":
            text = table(list(results.peers.values()))
        elif kind == "calls":
            text = _calls(results, *arguments)
        else:
            text = {"headline": _headline, "sweep": _sweep, "apart": _apart}[kind](results)
        return f"{found[1]}\n\n{text}\n<!-- end -->"

    return re.sub(r"(<!-- table: (.*?) -->).*?<!-- end -->", fill, page, flags=re.DOTALL)
