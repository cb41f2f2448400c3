"""Times this library and its peers on the same inputs, checks that they agree, and writes a table and a chart."""

import argparse
import json
import re
import sys
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path

import torch
from torch._functorch import config as autograd_config

from . import (
    adam,
    delta_layer,
    dyt,
    faces,
    grouping,
    host,
    networks,
    norm,
    recurrent_state,
    report,
    sparse_conv,
    timing,
)
from .case import MissingDataError, measure


def versions() -> str:
    wanted = re.compile(r"torch|triton|bitsandbytes|flashoptim|liger.kernel|fla.core|flash.qla|tilelang|spconv.*")
    return ", ".join(sorted({f"{d.name} {d.version}" for d in metadata.distributions() if wanted.fullmatch(d.name)}))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the benchmarks whose names match")
    parser.add_argument("--out", type=Path, default=Path("build/peers"), help="the folder for peers.md, .svg and .json")
    parser.add_argument("--list", action="store_true", help="print the benchmarks' names")
    options = parser.parse_args()
    families = (networks, faces, sparse_conv, grouping, norm, adam, dyt, recurrent_state, delta_layer, host)
    try:
        cases = [case for family in families for case in family.cases() if re.search(options.only, case.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not cases:
        parser.error("--only matches no benchmark; see --list")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")

    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    autograd_config.donated_buffer = False  # so that a compiled backward pass can be repeated
    rows = []
    for case in cases:
        try:
            if isinstance(case, host.HostCase):
                rows.append(host.measure(case, "cuda"))
            elif isinstance(case, faces.FaceCase):
                rows.append(faces.measure(case, "cuda"))
            elif isinstance(case, networks.NetworkCase):
                with torch.cuda.stream(torch.cuda.default_stream()):  # on another, spconv's results go wrong
                    rows.append(networks.measure(case, "cuda"))
            else:
                rows.append(measure(case, partial(timing.microseconds, capturable=case.capturable), "cuda"))
        except MissingDataError as error:
            print(f"{case.name}: skipped: {error}", flush=True)
        else:
            times = {name: f"{time:.1f} us" for name, time in rows[-1].microseconds.items()} | rows[-1].problems
            print(f"{case.name}:", ", ".join(f"{name} {time}" for name, time in times.items()), flush=True)

    gpu = torch.cuda.get_device_name()
    (options.out / "peers.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))
    (options.out / "peers.md").write_text(f"{gpu}; {versions()}. Times are in microseconds.\n\n{report.table(rows)}")
    report.chart(rows, f"Our speed over the fastest peer's, on one {gpu}", options.out / "peers.svg")
    failed = [row.name for row in rows if row.failed]
    print(f"Wrote {options.out}/peers.md, .svg and .json.", *(f"A peer failed in {name}." for name in failed), sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
