"""Stores new results, and writes the tables of the README and the docs, and the charts, from all that are stored."""

import argparse
import json
from pathlib import Path

from ..peers.report import chart
from .results import Results
from .summary_chart import summary_chart
from .tables import PAGES, ROOT, filled


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.figures", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="JSON from --benchmark_out, or from bench.peers")
    results = Results()
    for path in parser.parse_args().runs:
        try:
            results.update(json.loads(path.read_text()))
        except (OSError, ValueError) as error:
            parser.error(f"{path}: {error}")
        except (KeyError, TypeError):
            parser.error(f"{path}: it is the JSON of neither a C++ benchmark nor bench.peers")
    results.save()
    results = Results()  # as rounded for storing
    for page in PAGES:
        page.write_text(filled(page.read_text(), results))
    title = "Our speed over the fastest peer's, on one H100"
    chart(list(results.peers.values()), title, ROOT / "docs/reference/peers.svg")
    summary_chart(results, ROOT / "docs/reference/summary.svg")


if __name__ == "__main__":
    main()
