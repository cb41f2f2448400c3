import re
from pathlib import Path

import torch


def test_the_snippets_of_the_docs_run():
    page = Path(__file__).parents[3] / "docs/pytorch.md"
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), scope)
    assert scope["decoded"].shape == scope["token"].shape
    for name in ("weight", "x", "alpha", "gamma", "beta", "taps"):
        assert torch.isfinite(scope[name].grad).all()
        assert scope[name].grad.any()
