"""The table and the chart."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .case import OURS, Row


def microseconds(time: float) -> str:
    return f"{time:,.{0 if time >= 100 else 1 if time >= 10 else 2}f}"


def markdown(lines: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """A table whose first line has the titles. The columns after those of text are aligned to the right."""
    rule = ["---"] * text_columns + ["--:"] * (len(lines[0]) - text_columns)
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))


def _peers(row: Row) -> list[str]:
    return [name for name in (*row.microseconds, *row.problems) if name != OURS]


def _cell(row: Row, library: str) -> str:
    if library not in row.microseconds:
        return row.problems.get(library, "")
    memory = f" ({row.peak_mebibytes[library]:,.0f} MiB)" if library in row.peak_mebibytes else ""
    return microseconds(row.microseconds[library]) + memory


def _family(row: Row) -> str:
    first_word = row.name.replace("/", "_").split("_")[0]
    families = {"map": "sparse", "causal": "recurrent", "gated": "recurrent", "batch": "norm", "layer": "norm"}
    return families.get(first_word, first_word)


def table(rows: Sequence[Row]) -> str:
    """Markdown, with a table per family. Times are in microseconds."""
    tables = []
    for _, group in groupby(rows, _family):
        family = list(group)
        libraries = [OURS, *dict.fromkeys(peer for row in family for peer in _peers(row))]
        lines = [["benchmark", *libraries, "speed-up", "difference"]]
        for row in family:
            ratio = row.speed_up()
            speed_up = "" if ratio is None else f"{ratio:.2f}" if round(ratio, 2) >= 1 else f"**{ratio:.2f}**"
            error = f"{max(row.differences.values()):.1g}" if row.differences else ""
            lines.append([f"`{row.name}`", *(_cell(row, library) for library in libraries), speed_up, error])
        tables.append(markdown(lines))
    return "\n".join(tables)


def chart(rows: Sequence[Row], title: str, path: Path) -> None:
    """A bar per row, from 1 to our speed over the fastest peer's, in two columns."""
    bars = [(row, ratio) for row in rows if (ratio := row.speed_up()) is not None]
    height = max(1, (len(bars) + 1) // 2)
    colours = {
        "network": "#123f63",
        "sparse": "#1b6ca8",
        "norm": "#3f9bb5",
        "adam": "#2a9d6f",
        "dyt": "#8a5fbf",
        "recurrent": "#c98a1b",
    }
    ratios = [1.0, *(ratio for _, ratio in bars)]
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 8}):
        figure = Figure(figsize=(11, 0.9 + 0.19 * height), layout="constrained")
        figure.suptitle(title, fontsize=10)
        for axes, column in zip(figure.subplots(1, 2, squeeze=False)[0], (bars[:height], bars[height:]), strict=True):
            for place, (row, ratio) in enumerate(column):
                colour = colours.get(_family(row), "grey") if round(ratio, 2) >= 1 else "#c0392b"
                axes.barh(place, ratio - 1, 0.7, left=1, color=colour)
                axes.text(max(ratio, 1) * 1.03, place, f"{ratio:.2f}  {row.fastest_peer()}", va="center", fontsize=7)
            axes.set_xscale("log")
            axes.minorticks_off()
            axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
            axes.set_xlim(min(ratios) * 0.9, max(ratios) * 2.2)
            axes.set_yticks(range(len(column)), [row.name for row, _ in column])
            axes.set_ylim(height - 0.4, -0.6)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
