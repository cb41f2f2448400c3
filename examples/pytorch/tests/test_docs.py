import re
from pathlib import Path

import torch


def run_snippets(name):
    page = Path(__file__).parents[3] / "docs" / name
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), scope)
    return scope


def test_the_snippet_for_spconv_users_runs():
    assert run_snippets("spconv.md")["model"][0].weight.grad.any()


def test_the_snippet_for_deployment_runs():
    scope = run_snippets("deployment.md")
    torch.testing.assert_close(scope["fast"](scope["example"]).features, scope["model"](scope["example"]).features)


def test_the_snippets_of_the_extension_run():
    scope = run_snippets("pytorch.md")
    assert scope["decoded"].shape == scope["token"].shape
    assert scope["normalised"].min() == 0
    for name in ("weight", "x", "alpha", "gamma", "beta", "taps"):
        assert torch.isfinite(scope[name].grad).all()
        assert scope[name].grad.any()
