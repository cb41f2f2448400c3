"""Timing. Everything runs on the current stream, which must not be the default."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

from .case import Work

CYCLES_PER_SECOND = 2e9  # about the highest clock; a lower one only lengthens a wait


def _seconds(enqueue: Callable[[], None], head_start: float) -> float:
    """The GPU spins for `head_start` seconds first, so that the host can enqueue everything."""
    start, end = (torch.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(head_start * CYCLES_PER_SECOND))  # type: ignore[no-untyped-call]
    start.record()
    enqueue()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def microseconds(work: Work, capturable: bool) -> float:
    """The GPU's time, without Python's: the median of 11 batches of 5 to 50 calls, after 3 to warm up.

    A batch is a CUDA graph if it can be.
    """
    work()
    torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    host_seconds = time.perf_counter() - began
    calls = max(5, min(50 if capturable else 20, int(2e-3 / _seconds(lambda: _repeat(work, 1), 2 * host_seconds))))

    if capturable:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            _repeat(work, calls)
        batch, head_start = graph.replay, 1e-4
    else:
        batch, head_start = lambda: _repeat(work, calls), 1e-3 + 2 * calls * host_seconds
    # Under load the GPU lowers its clock within tens of milliseconds. A rest keeps one library out of the next.
    time.sleep(0.2)
    samples = [_seconds(batch, head_start) for _ in range(3 + 11)]
    return statistics.median(samples[3:]) / calls * 1e6


def in_turns(
    steps: Mapping[str, Callable[[], object]], device: str, rounds: int, calls: int, until_done: bool = False
) -> dict[str, float]:
    """Each step's median wall time in microseconds. They take turns, so that a change in the host's speed reaches all.

    Without `until_done`, the clock stops when the host has enqueued the calls.
    """
    wait = torch.get_device_module(device).synchronize
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            wait()
            began = time.perf_counter()
            _repeat(step, calls)
            if until_done:
                wait()
            samples[name].append((time.perf_counter() - began) / calls * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}


def _repeat(work: Callable[[], object], calls: int) -> None:
    for _ in range(calls):
        work()
