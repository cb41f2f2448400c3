"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Results
from .tables import headline_rows


def summary_chart(results: Results, path: Path) -> None:
    """A line for each headline, with a dot for each of its benchmarks."""
    lines = {title.replace("`", ""): rows for title, rows in headline_rows(results).items()}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9}):
        figure = Figure(figsize=(8, 0.7 + 0.18 * len(lines)), layout="constrained")
        axes = figure.subplots()
        for place, rows in enumerate(lines.values()):
            ratios = sorted(row.speed_up() or 1 for row in rows)
            axes.plot(ratios, [place] * len(ratios), "o-", color="#1b6ca8", markersize=3.5, linewidth=1)
        axes.set_title("Our speed over the fastest peer's on one H100; a dot is a benchmark", fontsize=9)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks([1, 2, 4, 8], ["1x", "2x", "4x", "8x"])
        axes.set_yticks(range(len(lines)), list(lines))
        axes.set_ylim(len(lines) - 0.4, -0.6)
        axes.grid(color="#e4e4e4")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
