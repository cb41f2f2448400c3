import os
import re

import pytest
import torch


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """An older PyTorch skips a test at the call that it cannot serve."""
    try:
        return (yield)
    except RuntimeError as error:
        if re.match(r"kernels_torch\.\w+ needs PyTorch", str(error)):
            pytest.skip(str(error))
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        if os.environ.get("KERNELS_REQUIRE_GPU") == "1":
            pytest.fail("no GPU, but KERNELS_REQUIRE_GPU=1")
        pytest.skip("no GPU")
    return torch.device("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on the reference, and on the GPU."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def spconv_on_the_cpu(monkeypatch):
    """On several threads it races, and loses some pairs. A GPU build of it must be told to use its CPU code."""
    for module in ("conv", "pool"):
        monkeypatch.setattr(f"spconv.pytorch.{module}.CPU_ONLY_BUILD", True)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """In deterministic mode, PyTorch fills new tensors with NaN, so an element that is not written shows."""
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
