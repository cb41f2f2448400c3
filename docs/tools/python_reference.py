"""Writes the Python reference from the package's docstrings. Run it with the package installed."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import docstring_parser
from torch import nn

import kernels_torch
from kernels_torch import causal_conv1d, fla, spconv

REFERENCE = Path(__file__).parents[1] / "reference"

PAGES = {
    "python.md": ("Python", "pytorch.md", [kernels_torch, kernels_torch.nn, kernels_torch.optim, causal_conv1d, fla]),
    "python_spconv.md": (
        "Python: the spconv interface",
        "spconv.md",
        [spconv, spconv.conv, spconv.pool, spconv.modules, spconv.functional, spconv.ops, spconv.utils],
    ),
}


def is_ours(item: Any) -> bool:
    return callable(item) and getattr(item, "__module__", "").startswith("kernels_torch")


def public_names(module: ModuleType) -> list[str]:
    defined = [name for name, item in vars(module).items() if is_ours(item) and item.__module__ == module.__name__]
    names = getattr(module, "__all__", defined)
    return sorted((name for name in names if name[0] != "_" and is_ours(getattr(module, name))), key=str.lower)


def members(owner: type) -> Iterator[tuple[str, Any]]:
    """The methods and properties that we define and document, inherited ones included."""
    for name, member in inspect.getmembers(owner):
        function = member.fget if isinstance(member, property) else member
        if name[0] != "_" and is_ours(function) and not inspect.isclass(function) and function.__doc__:
            yield name, member


def parameters(item: Any) -> list[inspect.Parameter]:
    """Those that a user gives. A class that keeps another library's constructor has none of ours."""
    if inspect.isclass(item) and not issubclass(item, tuple):
        item = inspect.getattr_static(item, "__init__")
        if not is_ours(item):
            return []
    given = [] if isinstance(item, property) else inspect.signature(item).parameters.values()
    return [p.replace(annotation=p.empty) for p in given if p.name != "self" and p.name[0] != "_"]


def parsed(item: Any) -> docstring_parser.Docstring:
    return docstring_parser.parse(inspect.getdoc(item) or "", docstring_parser.DocstringStyle.GOOGLE)


def entries() -> Iterator[tuple[str, str, Any]]:
    """The page, the full name and the object of everything public. An object with two names comes once."""
    seen = set()
    for page, (_, _, modules) in PAGES.items():
        for module in modules:
            for name in public_names(module):
                if (item := getattr(module, name)) not in seen:
                    seen.add(item)
                    yield page, f"{module.__name__}.{name}", item


def _line(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


def _details(item: Any) -> str:
    doc, parts = parsed(item), []
    for title, kinds in (("parameter", {"param"}), ("attribute", {"attribute"})):
        if listed := [entry for entry in doc.params if entry.args[0] in kinds]:
            rows = [f"| `{entry.arg_name.replace(', ', '`, `')}` | {_line(entry.description)} |" for entry in listed]
            parts.append("\n".join([f"| {title} | meaning |", "|---|---|", *rows]))
    if doc.returns:
        parts.append(f"Returns: {_line(': '.join(filter(None, (doc.returns.type_name, doc.returns.description))))}")
    parts += [f"Raises `{error.type_name}`: {_line(error.description)}" for error in doc.raises]
    return "\n\n".join(parts)


def _signature(item: Any) -> str:
    has_own = parameters(item) or inspect.isroutine(item)
    return str(inspect.Signature(parameters(item))) if has_own else ""


def _section(heading: str, name: str, item: Any, shown: dict[str, str]) -> str:
    """`shown` has the details that the page has given so far, each with its owner. A repeat becomes a link."""
    doc, signature, details = parsed(item), _signature(item), _details(item)
    call = f"```\n{name.rpartition('.')[2]}{signature}\n```" if signature else ""
    first = shown.setdefault(call.partition("(")[2] + details, name) if details.count("\n") > 4 else name
    if first != name:
        call, details = "", f"It takes the arguments of [`{first}`](#{first.replace('.', '').lower()})."
    text = (doc.description or "").strip()
    return "\n\n".join(filter(None, [f"{heading} {name}", call, text, details]))


def pages() -> dict[str, str]:
    """The text of each page."""
    sections: dict[str, list[str]] = {page: [] for page in PAGES}
    names: dict[str, list[str]] = {page: [] for page in PAGES}
    shown: dict[str, dict[str, str]] = {page: {} for page in PAGES}
    described = set()
    for page, full_name, item in entries():
        name = full_name.removeprefix("kernels_torch.")
        names[page].append(f"[`{name}`](#{name.replace('.', '').lower()})")
        sections[page].append(_section("##", name, item, shown[page]))
        for member_name, member in members(item) if inspect.isclass(item) else ():
            key = getattr(member, "__func__", member)
            if key not in described or not issubclass(item, nn.Module) or page == "python.md":
                described.add(key)
                sections[page].append(_section("###", f"{name}.{member_name}", member, shown[page]))
    return {
        page: "\n\n".join(
            [
                f"# {title}",
                "<!-- Written by docs/tools/python_reference.py. Edit the docstrings instead. -->",
                f"Names are relative to `kernels_torch`. [The guide](../guides/{guide}) shows how to start.",
                ", ".join(names[page]),
                *sections[page],
            ]
        )
        + "\n"
        for page, (title, guide, _) in PAGES.items()
    }


if __name__ == "__main__":
    for file_name, content in pages().items():
        (REFERENCE / file_name).write_text(content)
