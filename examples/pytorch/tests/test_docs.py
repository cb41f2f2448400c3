import inspect
import re
from pathlib import Path

import pytest
import python_reference
import torch

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "examples/pytorch/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def trained(scope, *names):
    return all(scope[name].grad.isfinite().all() and scope[name].grad.any() for name in names)


# What must hold after a page's snippets have run.
OUTCOMES = {
    "README": lambda s: s["spconv"].__name__ == "kernels_torch.spconv",
    "pytorch": lambda s: s["kt"].built_architectures(),
    "spconv": lambda s: s["model"][0].weight.grad.any(),
    "minkowski": lambda s: torch.allclose(*(s[name](s["x"]).F for name in ("frozen", "model")), atol=1e-5),
    "compile": lambda s: s["model"][0].weight.grad.any(),
    "deployment": lambda s: torch.allclose(*(s[name](s["example"]).features for name in ("fast", "model")), atol=1e-5),
    "eight_bits": lambda s: [layer.precision for layer in s["fast"].calibration.layers] == ["full", "int8"],
    "sparse_layers": lambda s: trained(s, "weight") and not torch.equal(s["masked"], s["first"]),
    "norms": lambda s: trained(s, "x", "alpha", "gamma", "beta") and s["normalised"].min() == 0,
    "optimisers": lambda s: s["weight"].max() < 1,
    "recurrent_models": lambda s: trained(s, "projected", "taps") and s["decoded"].shape == s["token"].shape,
}


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.stem)
def test_the_snippets_run(page):
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), scope)
    assert OUTCOMES[page.stem](scope)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-").lower() for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_everything_public_describes_its_parameters():
    lacking = []
    for _, name, item in python_reference.entries():
        members = python_reference.members(item) if inspect.isclass(item) else ()
        for member_name, member in (("", item), *members):
            listed = python_reference.parsed(member).params
            described = {word.strip() for entry in listed for word in entry.arg_name.split(",")}
            missing = {parameter.name for parameter in python_reference.parameters(member)} - described
            if missing or not member.__doc__:
                lacking.append((name, member_name, missing))
    assert not lacking


def test_the_reference_is_that_of_the_docstrings():
    for name, text in python_reference.pages().items():
        assert (python_reference.REFERENCE / name).read_text() == text, "run python docs/tools/python_reference.py"
