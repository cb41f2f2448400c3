"""opcheck: the schemas, the shapes given to tracing, and autograd's registrations."""

import pytest
import torch
from support import GRID, leaf, voxels

import kernels_torch as kt
from kernels_torch._versions import TORCH

OPS = torch.ops.kernels_torch
OPERATORS = sorted(
    name.split("::")[1] for name in torch._C._dispatch_get_all_op_names() if name.startswith("kernels_torch::")
)


def samples(name, device):
    def new(*shape, dtype=torch.float32):
        return leaf(*shape, device=device, dtype=dtype).requires_grad_(
            not name.endswith(("backward", "update", "step", "parts", "sums"))
        )

    def moments():
        return [torch.rand(size, device=device) for size in (5, 300)]

    def counts(*values):
        return [torch.tensor(float(value), device=device) for value in values]

    def indices(values):
        return torch.tensor(values, device=device, dtype=torch.int32)

    level = kt.Level(voxels(200, device))
    neighbors, handle, _ = level.submanifold(planned=False)._arguments
    mapped, held = (neighbors, handle, []), (level._held, None, [3, 3, 3, 1, 1, 2, 1])
    parts = [new(2, 5, 4), new(2, 5, 8)]
    layer = (parts, new(12, 4), new(12), new(2, 12, 3), None)
    d_results = ([new(2, 5, 4), new(2, 5, 8)], new(2, 12, 3))
    heads = (new(2, 1, 1, 4), new(2, 1, 1, 4), new(2, 1, 2, 4))
    delta_tokens = [*heads, new(2, 1, 2), new(2, 1, 2)]
    delta_layer = (delta_tokens, new(2), None, new(2, 1, 2, 4), new(4), None, None, None, 1e-6, [0, 1, 0])
    delta_rest = (
        new(2, 2, 4, 4),
        new(16, 4),
        None,
        new(2, 16, 3),
        None,
        None,
        1e-6,
        False,
        *[None] * 3,
        new(2, 1, 2, 4),
    )
    x, half = new(3, 8), new(3, 8, 2, dtype=torch.bfloat16)
    coords, window = voxels(200, device), ([3] * 3, [2] * 3, [1] * 3, [1] * 3)
    strided = kt.strided_map(coords, 2, GRID, *window)[1]
    epilogue = (new(4), torch.rand(4, device=device), new(4), new(4), 0.1, new(200, 4), "silu", 0.0)
    chosen = torch.zeros(len(strided), 8, device=device, dtype=torch.int32)
    grid = ([0, 1, 2], [-1.0] * 3, [0.5] * 3, [4] * 3)
    affine = (new(8), new(8), new(3, 8))
    running = (torch.rand(8, device=device), torch.rand(8, device=device))
    saved = (torch.rand(2, 8, device=device), False, "silu", 0.0)
    segment_of = coords[:, 1].contiguous()
    segments = (segment_of, *OPS.list_segments(segment_of, 5))
    corners, shares = strided[:, :8].contiguous(), torch.rand(len(strided), 8, device=device)
    _, kept_rows, row_voxels = OPS.prune_voxels(coords, segment_of > 2)
    return {
        "distinct_voxels": [(coords - 3, [2, 1, 3]), (coords[:, :3].long(), [1, 1])],
        "prune_voxels": [(coords, segment_of > 2)],
        "list_segments": [(segment_of, 5)],
        "point_map": [(coords, torch.rand(9, 3, device=device) * 6, segment_of[:9] % 2, 0.5, [1, 2, 1], True)],
        "reduce_segments": [(new(200, 8), *segments, kind) for kind in range(3)],
        "spread_segments": [(new(5, 8), *segments, kind, None) for kind in range(2)],
        "gather_rows": [(new(200, 8), corners, shares, None), (new(200, 8), kept_rows, None, row_voxels)],
        "scatter_rows": [(new(len(strided), 8), corners, shares, 200)],
        "sample_norm": [(new(200, 8), new(8), new(8), *segments, 2, 0.1), (new(200, 8), None, None, *segments, 1, 0.1)],
        "sample_norm_backward": [(new(200, 8), new(200, 8), new(8), new(5, 2, 8), *segments, 2, [True] * 3)],
        "batch_norm": [
            (x, *affine, *running, torch.tensor(3, device=device), None, 0.1, "relu", 0.0),
            (x, None, None, new(3, 8), None, None, None, 0.1, 0.1, "none", 0.0),
        ],
        "fixed_batch_norm": [(x, *affine, *running, 0.1, "leaky_relu", -0.2)],
        "batch_norm_sums": [(x,)],
        "batch_norm_backward": [(x, x, *affine, *saved, [True] * 4), (x, x, *affine, *saved, [0, 1, 0, 0], True)],
        "layer_norm": [
            (x, new(8), new(8), 1, False, 0.1, "silu", 0.0),
            (half, new(8, 2), None, 2, True, 0.1, "none", 0.0),
        ],
        "layer_norm_backward": [(half, half, new(2), None, 1, False, 0.1, "gelu", 0.0, [True] * 3)],
        "sparse_conv_epilogue_backward": [(x, x, new(8), "relu", 0.0, wants) for wants in (False, True)],
        "adam_upd": [(*torch.rand(5, 9, device=device).unbind(), 2, 0.9, 0.99, 0.1, 1e-8, True)],
        "adamw": [
            (
                *[[each.bfloat16() for each in moments()] for _ in range(4)],
                [],
                [],
                counts(3, 7),
                None,
                None,
                None,
                *counts(0.5),
                0.1,
                0.9,
                0.99,
                1e-8,
                0.1,
                True,
                False,
                True,
                3,
                [0, 0, 1, 0],
            )
        ],
        "adam_convert_state": [
            (*torch.rand(3, 2, device=device).unbind(), indices([[0, 5], [7, 200]]).byte(), None, None, packs)
            for packs in (False, True)
        ],
        "adam_grad_squares": [(moments(),)],
        "adam_clip": [(counts(9)[0].double(), *counts(2, 0), 1.0)],
        "selective_adam": [
            (
                *torch.rand(4, 2, 3, device=device).unbind(),
                *counts(3),
                indices([0, 5]),
                indices([1, 0]).bool(),
                0.1,
                0.9,
                0.99,
                1e-8,
            )
        ],
        "dyt": [
            (x, new(3, 8), new(1), new(8), None, -1, new(1), True),
            (x, None, new(1), new(8), new(8), -1, None, False),
            (half, None, new(), None, None, 1, None, False),
            (new(8, 3).detach().T, None, new(1), None, None, 0, None, False),
        ],
        "dyt_backward": [
            (x, x, new(1), new(8), -1, [True] * 4, new(1), True, True, x),
            (half, half, new(), None, 1, [1, 0, 0, 1], None, False, False, None),
        ],
        "submanifold_map": [(coords, [3, 1, 5], [1, 1, 2], True, True), (coords[:, :3], [3, 3], [1, 1], False, False)],
        "strided_map": [
            (coords, 2, GRID, *window, False, None),
            (coords, 2, GRID, *window, True, [12, 14, 16]),
            (coords - 3, None, None, *window, False, None),
        ],
        "map_onto": [(coords, coords[:50], *window, False, True)],
        "inverse_map": [(strided, None, coords, True)],
        "plan_map": [(neighbors, None), (neighbors, coords)],
        "hold_level": [(coords,), (coords[:, :3].long(),)],
        "compare_coords": [(coords, coords.clone())],
        "batches_of": [(coords, 2, GRID)],
        # Before 2.7, PyTorch cannot trace the gradient of the mean.
        "global_pool": [(new(200, 4), coords, 2, GRID, average) for average in (False, TORCH >= (2, 7))],
        "warn": [("a warning",)],
        "show_progress": [(1, 2)],
        "keeps_maps": [(coords,)],
        "lookup_coordinates": [(coords, voxels(30, device))],
        "voxelize": [(new(90, 4), None, 1, *grid)],
        "bin_points": [(torch.randn(90, 4), *grid, 20, 3)],
        "subdivide_voxels": [(coords, torch.arange(200, device=device, dtype=torch.uint8))],
        "sparse_pool": [(new(200, 8), strided, None, [], *kind) for kind in ([0, 0], [1, 0], [0, 1])],
        "sparse_pool_backward": [
            (new(len(strided), 8), strided, None, [], chosen, 200, average, None, None) for average in (False, True)
        ],
        "sparse_to_dense": [(new(200, 3), coords, 2, GRID, last, last) for last in (False, True)],
        "dense_to_sparse": [(new(2, 3, *GRID), coords)],
        "fold_batch_norm": [(x.detach(), *running, None, torch.rand(8, device=device), 0.1)],
        "sparse_conv_in_parts": [(new(200, 8), new(4, 27, 8), None, coords, [3] * 3, [1] * 3, None)],
        "sparse_conv": [
            (new(200, 8), new(4, 27, 8), new(4), *mapped, None, 1),
            (new(200, 8), new(4, 27, 8), None, *held, None, 1),
            (new(200, 8), new(4, 27, 8), None, *mapped, None, 1, *epilogue),
            (new(200, 8), new(4, 1, 8), None, None, None, [], None, 1, *epilogue),
            (new(200, 8), new(8, 27, 1), new(8), *mapped, None, 8, *running, None, None, 0.1, new(200, 8), "relu", 0.0),
        ],
        "sparse_conv_backward": [
            (new(200, 4), new(200, 8), new(4, 27, 8), *mapped, None, 1, wanted, False)
            for wanted in ([True] * 3, [False, True, False])
        ],
        "recurrent_state": [(parts, new(2, 12, 3))],
        "recurrent_state_backward": [(new(2, 12, 8), new(2, 12, 3), [4, 8])],
        "causal_conv": [
            (*layer, True),
            ([new(1, 9, 4)], new(4, 2), None, None, indices([0, 4, 9]), False),
            ([half], new(2, 3), None, None, None, True, None, indices([[0] * 8] * 3), True, False),
        ],
        "causal_conv_update": [(*layer, indices([1, 0]), True, d_results[0])],
        "causal_conv_backward": [
            *[(*d_results, *layer, True, wanted) for wanted in ([True] * 4, [0, 1, 0, 1])],
            ([half], None, [half], new(2, 3), half[0, 0], None, None, True, [1, 1, 1, 0], None, None, True),
        ],
        "gated_delta_step": [
            (*heads, new(2, 1, 2), new(2, 1, 2), new(2), None, *delta_rest[:-1], None, None, None, delta_rest[-1])
        ],
        "gated_delta": [(*delta_layer, new(2, 2, 4, 4), True, True), (*delta_layer, None, False, False)],
        "gated_delta_prefill": [(*delta_layer, new(2, 2, 4, 4), indices([1, 0]), delta_rest[-1])],
        "gated_delta_backward": [(*delta_layer, new(2, 2, 4, 4), False, new(2, 1, 2, 4), None)],
    }[name]


def test_a_comparison_gives_its_count_and_a_copy_of_it_is_refused(device):
    """opcheck would copy it."""
    coords = voxels(200, device)
    comparison = OPS.compare_coords(torch.cat([coords[:193], coords[193:] + 1]), coords)
    assert OPS.await_changed_rows(comparison) == 7
    with pytest.raises(ValueError, match="must be the result of compare_coords"):
        OPS.await_changed_rows(comparison.clone())


def test_rows_in_no_segment_leave_no_member_unwritten(device):
    members, starts = OPS.list_segments(torch.tensor([1, 7, 0, -1, 1], device=device), 2)
    assert (members.tolist(), starts.tolist()) == ([2, 0, 4, -1, -1], [0, 1, 3])


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "await_changed_rows"])
def test_opcheck(device, name):
    for args in samples(name, device):
        assert set(torch.library.opcheck(getattr(OPS, name), args).values()) == {"SUCCESS"}
