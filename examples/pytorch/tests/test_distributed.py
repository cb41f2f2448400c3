import os
from datetime import timedelta

import torch
from network import Network, batch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import kernels_torch as kt

RANKS = 2


def train(model, ranks, device):
    """Each rank has scenes of its own size; one process takes the mean over all of them."""
    optimizer = kt.AdamW(model.parameters(), lr=0.01)
    for step in range(5):
        optimizer.zero_grad()
        for rank in ranks:
            (model(*batch(step * RANKS + rank, 150 + 70 * rank, device, torch.float32)) / len(ranks)).backward()
        optimizer.step()
    return [param.detach().cpu() for param in model.parameters()]


def run_rank(rank, device, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=60), RANKS, rank)
    weights = train(DistributedDataParallel(Network(device, torch.float32)), [rank], device)
    torch.save(weights, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_ranks_end_with_the_weights_of_one_process(device, tmp_path):
    torch.multiprocessing.spawn(run_rank, (device, tmp_path), RANKS)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, train(Network(device, torch.float32), range(RANKS), device))
    for trained, initial in zip(first, Network("cpu", torch.float32).parameters(), strict=True):
        assert not torch.equal(trained, initial)
