"""wgmma_registers.py BINARY: fails if a kernel overwrites registers that a wgmma in flight may still read.

ptxas has done so without a warning, where a left factor was a plain copy of other registers, or was in flight across a
branch. The results are then wrong only now and then. This follows every path through the machine code.
"""

import re
import subprocess
import sys

Groups = tuple[frozenset[int], ...]  # the registers of each committed group that is in flight, and of the open one
MOST_GROUPS = 4


def written_by(operation: str, text: str) -> set[int]:
    found = re.match(r"\S+ (?:P\w+, )?R(\d+)", text)
    if not found or operation.startswith(("BAR", "WARPSYNC", "NANOSLEEP")):
        return set()
    pair = ".64" in operation or "WIDE" in operation or operation == "CS2R"
    count = 4 if ".128" in operation or operation.endswith(".4") else 2 if pair else 1
    return set(range(int(found[1]), int(found[1]) + count))


def after_product(groups: Groups, text: str) -> Groups:
    left = re.match(r"\S+ R\d+, R(\d+)", text)
    groups = (*groups[:-1], groups[-1].union(range(int(left[1]), int(left[1]) + 4) if left else ()))
    if "gsb" in text:
        groups = (*groups, frozenset())
    return groups if len(groups) <= MOST_GROUPS else (groups[0] | groups[1], *groups[2:])


def hazards_of(code: dict[int, str]) -> set[str]:
    """`code` has an instruction every 16 bytes."""
    hazards: set[str] = set()
    seen: set[tuple[int, Groups]] = set()
    paths: list[tuple[int, Groups]] = [(0, (frozenset(),))]
    while paths:
        address, groups = place = paths.pop()
        if place in seen or address not in code:
            continue
        seen.add(place)
        text = re.sub(r"^@\S+ ", "", code[address])
        operation, *operands = text.split()
        if operation.startswith(("HGMMA", "IGMMA")):
            groups = after_product(groups, text)
        elif operation.startswith("WARPGROUP.DEPBAR"):
            groups = groups[-1 - int(operands[-1], 16) :]
        elif operation.startswith("BRA"):
            paths.append((int(operands[-1], 16), groups))
        elif any(written_by(operation, text) & group for group in groups):
            hazards.add(f"{address:#x}: {text}")
        if text != code[address] or operation not in ("BRA", "EXIT") or len(operands) > 1:
            paths.append((address + 16, groups))
    return hazards


def main() -> None:
    listing = subprocess.run(["cuobjdump", "-sass", sys.argv[1]], capture_output=True, text=True, check=True).stdout
    kernels = [kernel for kernel in listing.split("Function : ")[1:] if re.search(r"[HI]GMMA\S+ R\d+, R\d", kernel)]
    if not kernels:
        sys.exit(f"{sys.argv[1]} has no wgmma with a factor in registers")
    for kernel in kernels:
        lines = re.findall(r"/\*([0-9a-f]{4,6})\*/\s+(.*?)\s*;", kernel)
        if hazards := hazards_of({int(address, 16): " ".join(text.split()) for address, text in lines}):
            sys.exit(f"This ptxas has miscompiled {kernel.split()[0]}, at {min(hazards)}")
    print(f"The factors of {len(kernels)} kernels keep their registers")


if __name__ == "__main__":
    main()
