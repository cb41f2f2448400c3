"""What FlopCounterMode counts."""

import pytest
import torch
from support import GRID, leaf, voxels
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import kernels_torch as kt
import kernels_torch.spconv as sp


def flops(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_sparse_layer_counts_the_pairs_that_exist(device, groups):
    indices = torch.tensor([[0, 0], [0, 1], [0, 5]], device=device)
    x = sp.SparseConvTensor(leaf(3, 4, device=device, dtype=torch.float32), indices, [6], 1)
    for layer, pairs in [(sp.SubMConv1d, 3), (sp.SubMConv1d, 5), (sp.SparseConv1d, 4)]:
        conv = layer(4, 6, 1 if pairs == 3 else 3, groups=groups).to(device)
        once = 2 * pairs * 4 * 6 // groups
        assert flops(lambda conv=conv: conv(x)) == once
        assert flops(lambda conv=conv: conv(x).features.sum().backward()) == 3 * once
        assert (
            flops(lambda conv=conv: conv(x.replace_feature(x.features.detach())).features.sum().backward()) == 2 * once
        )


def test_the_functions_count_as_the_layers_do(device):
    coords, feats, weight = (
        voxels(50, device),
        torch.ones(50, 4, device=device),
        torch.ones(6, 3, 3, 3, 4, device=device),
    )
    neighbors = kt.submanifold_map(coords)
    expected = 2 * int(neighbors.ge(0).sum()) * 4 * 6
    assert flops(lambda: kt.sparse_conv_fused(feats, weight, None, neighbors, activation="relu")) == expected
    for caches in (False, True):
        call = (feats, coords, GRID, weight, None, None, 1, caches)
        assert flops(lambda call=call: kt.sparse_submanifold_conv3d(*call)) == expected
    assert (
        flops(lambda: kt.sparse_conv(feats.to("meta"), weight.to("meta"), None, neighbors.to("meta"))) == 100 * 27 * 24
    )


def test_the_recurrent_layers(device):
    x, weight, state = (leaf(*shape, device=device) for shape in [(2, 5, 12), (12, 4), (2, 12, 3)])
    once = flops(lambda: functional.conv1d(functional.pad(x.mT, (3, 0)), weight[:, None], groups=12))
    assert flops(lambda: kt.causal_conv_update([x], weight, None, state.detach())) == once == 2 * 10 * 48
    assert flops(lambda: kt.causal_conv(x.split(4, 2), weight)[0][0].sum().backward()) == 3 * once
    heads, gates = x.detach()[:, :, None].split(4, 3), x.detach()[..., :1]
    step = (*heads, gates, gates, gates[0, 0], None, x.new_zeros(2, 1, 4, 4))
    assert (
        flops(lambda: kt.gated_delta_step(*step, conv_weight=weight, conv_state=state.detach()))
        == once + 2 * 10 * 3 * 16
    )
    rule = (*x[:, :, None].split(4, 3), gates, gates, gates[0, 0])
    assert flops(lambda: kt.gated_delta(*rule)[0].sum().backward()) == 3 * 2 * 10 * 3 * 16
