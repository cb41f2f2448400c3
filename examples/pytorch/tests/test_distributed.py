import copy
import os
from datetime import timedelta

import pytest
import torch
from network import Network, batch
from random_networks import small_scene, small_unet
from torch import distributed
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_module, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import kernels_torch as kt
import kernels_torch.spconv as sp
from kernels_torch._versions import OLDEST_FOR_CAPTURE, TORCH

RANKS = 2
SHARDINGS = ["zero", "fsdp2"] if TORCH >= (2, 6) else ["zero"]  # before, FSDP2 needs a GPU
PREPARATIONS = [copy.copy, kt.compile] if TORCH >= OLDEST_FOR_CAPTURE else [copy.copy]


class Skip(sp.SparseModule):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(5, momentum=None)

    def forward(self, x):
        return x.replace_feature((self.norm(x.features * 2) + x.features).relu())


def train(model, ranks, device):
    """Each rank has scenes of its own size; one process takes the mean over all of them."""
    optimizer = kt.AdamW(model.parameters(), lr=0.01)
    for step in range(5):
        optimizer.zero_grad()
        for rank in ranks:
            (model(*batch(step * RANKS + rank, 150 + 70 * rank, device, torch.float32)) / len(ranks)).backward()
        optimizer.step()
    return [param.detach().cpu() for param in model.parameters()]


def spconv_gradients(model, ranks, device):
    for rank in ranks:
        (model(small_scene(sp, device, 150 + 70 * rank, rank)).features.square().mean() / len(ranks)).backward()
    return [param.grad for param in model.parameters()]


def synchronised_gradients(prepare, rank, device):
    model = small_unet(sp, device)
    model.add_module("1", kt.nn.SyncBatchNorm.convert_sync_batchnorm(model[1]))
    wrap = DistributedDataParallel if device.type == "cuda" else lambda model: model  # it refuses this norm on a CPU
    return spconv_gradients(wrap(prepare(model)), [rank], device)


def fit(model, optimizer, steps):
    for step in steps:
        torch.manual_seed(step * RANKS + distributed.get_rank())
        optimizer.zero_grad()
        model(torch.randn(4, 5)).square().sum().backward()
        optimizer.step()


def sharded(kind, how, width=7, resumes=True, **options):
    """Trains, resumes in a new optimiser, and trains on. The last layer leaves a rank with an empty shard."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, width), torch.nn.Linear(width, 1))
    if how == "fsdp2":
        fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
        first, second = (kind(model.parameters(), lr=0.1, **options) for _ in range(2))
    else:
        model = DistributedDataParallel(model)
        first, second = (ZeroRedundancyOptimizer(model.parameters(), kind, lr=0.1, **options) for _ in range(2))
    fit(model, first, range(3))
    for rank in range(RANKS):
        if how == "zero":
            first.consolidate_state_dict(rank)
        if rank == distributed.get_rank():
            second.load_state_dict(copy.deepcopy(first.state_dict()))
    fit(model, second if resumes else first, range(3, 6))
    return [param.full_tensor() if how == "fsdp2" else param for param in model.parameters()]


def check_sharded_options(mesh, options):
    """With gradients that are given, the shards must have the bits of one process."""
    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.Linear(601, 7), torch.nn.Linear(7, 1)).bfloat16()
    model = fully_shard(copy.deepcopy(whole), mesh=mesh)
    one, many = (kt.AdamW(each.parameters(), eps=0.1, max_grad_norm=0.5, **options) for each in (whole, model))
    for step in range(6):
        for param, shard in zip(whole.parameters(), model.parameters(), strict=True):
            param.grad = torch.randn_like(param)
            shard.grad = distribute_tensor(param.grad, mesh, shard.placements)
        if step == 3:
            saved, many = copy.deepcopy(many.state_dict()), kt.AdamW(model.parameters())
            many.load_state_dict(saved)
        one.step()
        many.step()
    actual = [many.grad_norm, *(param.full_tensor() for param in model.parameters())]
    torch.testing.assert_close(actual, [one.grad_norm, *whole.parameters()], rtol=0, atol=0)
    for save in (kt.AdamW.state_dict, kt.optim.float_state_dict):
        state, shards = (save(each)["state"][0] for each in (one, many))
        for name in sorted(state.keys() - {"step"}):
            torch.testing.assert_close(shards[name].full_tensor(), state[name], rtol=0, atol=0)


def check_clipping_under_zero(device):
    """One rank has the large gradients, and in the third step a NaN."""
    whole, shared = ([torch.ones(size, device=device, requires_grad=True) for size in (5, 4)] for _ in range(2))
    options = {"lr": 0.1, "eps": 0.1, "max_grad_norm": 1.0}
    one, zero = kt.AdamW(whole, **options), ZeroRedundancyOptimizer(shared, kt.AdamW, **options)
    for large in (90, 50, torch.nan, 70):
        for params, optimizer in ((whole, one), (shared, zero)):
            params[0].grad, params[1].grad = torch.full_like(params[0], large), torch.full_like(params[1], 0.1)
            optimizer.step()
        torch.testing.assert_close((zero.optim.grad_norm, shared), (one.grad_norm, whole), equal_nan=True)


def check_refusals_under_fsdp1(device):
    for use_orig_params in (False, True):
        model = FullyShardedDataParallel(
            torch.nn.Linear(100, 100, bias=False), device_id=device, use_orig_params=use_orig_params
        )
        for param in model.parameters():
            param.grad = torch.ones_like(param)
        with pytest.raises(ValueError, match="under FullyShardedDataParallel, max_grad_norm"):
            kt.AdamW(model.parameters(), max_grad_norm=1.0).step()
        with pytest.raises(ValueError, match="moment_bits=8 does not work under FullyShardedDataParallel"):
            kt.AdamW(model.parameters(), moment_bits=8).step()


def check_dyt_on_dtensors(mesh, placement, distributes_parameters):
    torch.manual_seed(0)
    whole, (x, residual, slopes) = kt.nn.DyT(7, function="erf"), torch.randn(3, 5, 7)
    layer = distribute_module(copy.deepcopy(whole), mesh) if distributes_parameters else copy.deepcopy(whole)
    if placement.is_partial():
        shards = DTensor.from_local(x / RANKS, mesh, [placement])
    else:
        shards = distribute_tensor(x, mesh, [placement])
    shards, x = shards.detach().requires_grad_(), x.requires_grad_()
    h, y = layer(shards, distribute_tensor(residual, mesh, [Shard(0)]))
    actual, expected = (h + layer(y)).full_tensor(), x + residual + whole(whole(x + residual))
    found = torch.autograd.grad(actual, [shards, *layer.parameters()], slopes)
    gradients = [each.full_tensor() if isinstance(each, DTensor) else each for each in found]
    torch.testing.assert_close(
        [actual, *gradients], [expected, *torch.autograd.grad(expected, [x, *whole.parameters()], slopes)]
    )


def normalised(model, feats, slopes):
    """Two steps. Returns the last one's result, and the gradients and statistics."""
    for _ in range(2):
        model.zero_grad()
        x = feats.clone().requires_grad_()
        out = model(sp.SparseConvTensor(x, torch.zeros(len(x), 2, dtype=torch.int32), [1], 1)).features
        out.backward(slopes)
    return [out, x.grad], [param.grad for param in model.parameters()], list(model.buffers())


def check_sync_batch_norm(rank, device, split):
    torch.manual_seed(0)
    feats, slopes = torch.randn(2, 30, 5, dtype=torch.float64).to(device)
    whole = sp.SparseSequential(torch.nn.BatchNorm1d(5), torch.nn.SiLU(), Skip()).to(device, torch.float64)
    synced = kt.fuse(kt.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)))
    own = slice(split, None) if rank else slice(split)
    rows, gradients, buffers = normalised(synced, feats[own] + 1000, slopes[own])
    for gradient in gradients:
        distributed.all_reduce(gradient)
    all_rows, *expected = normalised(whole, feats + 1000, slopes)
    torch.testing.assert_close([rows, gradients, buffers], [[each[own] for each in all_rows], *expected])


def run_rank(rank, device, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=60), RANKS, rank)
    weights = train(DistributedDataParallel(Network(device, torch.float32)), [rank], device)
    torch.save(weights, folder / f"{rank}.pt")
    for model in (prepare(small_unet(sp, device)) for prepare in PREPARATIONS):
        actual = spconv_gradients(DistributedDataParallel(model), [rank], device)
        torch.testing.assert_close(actual, spconv_gradients(small_unet(sp, device), range(RANKS), device))
    if kt.compile in PREPARATIONS:
        torch.testing.assert_close(*(synchronised_gradients(prepare, rank, device) for prepare in PREPARATIONS))
    for how in SHARDINGS if device.type == "cpu" else ():
        torch.testing.assert_close(sharded(kt.AdamW, how), sharded(torch.optim.AdamW, how))
        resumed, unbroken = (sharded(kt.AdamW, how, 5000, resumes, moment_bits=8) for resumes in (True, False))
        torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    if device.type == "cpu":
        mesh = init_device_mesh("cpu", (RANKS,))
        for options in ({"master_weights": True}, {"stochastic_rounding": True}, {"moment_bits": 8, "master_bits": 24}):
            check_sharded_options(mesh, options)
        for placement in (Shard(0), Shard(1), Replicate(), Partial()):
            check_dyt_on_dtensors(mesh, placement, True)
            check_dyt_on_dtensors(mesh, placement, False)
    check_clipping_under_zero(device)
    check_refusals_under_fsdp1(torch.device(device.type, 0) if device.type == "cuda" else device)
    for split in (0, 1, 11):
        check_sync_batch_norm(rank, device, split)
    distributed.barrier()
    os._exit(0)  # gloo's threads abort the process if they free a tensor while Python shuts down


def test_two_ranks_under_ddp_fsdp2_zero_and_sync_batch_norm(device, tmp_path):
    torch.multiprocessing.spawn(run_rank, (device, tmp_path), RANKS)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, train(Network(device, torch.float32), range(RANKS), device))
    for trained, initial in zip(first, Network("cpu", torch.float32).parameters(), strict=True):
        assert not torch.equal(trained, initial)
