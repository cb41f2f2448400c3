"""Indices that change, or lie outside the grid: the layers follow them or refuse, and never use an old map."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
from random_networks import BATCHES, small_scene, small_unet
from support import WHOLE_GRAPH, operators_of

import kernels_torch as kt
import kernels_torch.spconv as sp
from kernels_torch._versions import TORCH

# Each gives a tensor other indices. PyTorch counts an edit only for the second.
WRITES = {
    "assigned": lambda x, new: setattr(x, "indices", new),
    "in place": lambda x, new: x.indices.copy_(new),
    "data": lambda x, new: x.indices.data.copy_(new),
    "another library": lambda x, new: torch.from_dlpack(x.indices).copy_(new),
}
MODES = [torch.enable_grad, torch.inference_mode]


def fresh(x):
    return sp.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


def assert_same(found, expected):
    torch.testing.assert_close((found.indices, found.features), (expected.indices, expected.features), rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("first", [sp.Identity(), sp.pool.SparseAvgPool(3, subm=True), sp.SparseMaxPool3d(2)])
def test_a_tensor_that_is_used_twice_gets_the_maps_of_its_new_indices(device, first, write, mode):
    keyed = [sp.SubMConv3d(4, 4, 3, indice_key="a"), sp.SubMConv3d(4, 4, 3, indice_key="a")]
    down_and_up = [sp.SparseConv3d(4, 4, 2, 2, indice_key="b"), sp.SparseInverseConv3d(4, 4, 2, "b")]
    for layers in ([sp.SubMConv3d(4, 4, 3)], keyed, down_and_up, [sp.SparseMaxPool3d(2)]):
        model = sp.SparseSequential(*layers).to(device)
        with mode():
            x = first(small_scene(sp, device))
            model(x)
            WRITES[write](x, x.indices.roll(7, 0) // 2)  # which also makes repeats
            assert_same(model(x), model(fresh(x)))


def test_the_callers_input_keeps_no_maps(device):
    model, x = small_unet(sp, device), small_scene(sp, device)
    gc.disable()  # a cycle would keep the maps until the next collection
    try:
        level = weakref.ref(model(x).indice_dict.level)
        assert level() is None
    finally:
        gc.enable()
    assert (type(x.indice_dict), x.indice_dict) == (dict, {})


def test_the_callers_input_holds_no_memory_after_a_pass(cuda):
    model, x = small_unet(sp, cuda), small_scene(sp, cuda, rows=1400)
    model(fresh(x))
    before = torch.cuda.memory_allocated()
    model(x)
    assert torch.cuda.memory_allocated() == before


def test_layers_on_one_output_share_a_strided_map(device):
    x = sp.SubMConv3d(4, 4, 3).to(device)(small_scene(sp, device))
    pools = [sp.SparseMaxPool3d(2, indice_key=key) for key in "ab"]
    assert operators_of(lambda: [pool(x) for pool in pools])["strided_map"] == 1
    one, other = (pool(x) for pool in pools)
    assert_same(one, other)
    one.indices.zero_()
    assert other.indices.any()


def reordered(x, write):
    x = x.replace_feature(x.features.flip(0))
    WRITES[write](x, x.indices.flip(0))
    return x


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", WRITES)
def test_rows_that_are_reordered_before_an_inverse_layer_are_refused(device, write, mode):
    down, up = sp.SparseConv3d(4, 4, 2, 2, indice_key="a").to(device), sp.SparseInverseConv3d(4, 4, 2, "a").to(device)
    with mode():
        expected = up(down(small_scene(sp, device)))
        moved = reordered(down(small_scene(sp, device)), write)
        with pytest.raises(ValueError, match=r"SparseInverseConv3d.*rows have been moved"):
            up(moved)
        assert_same(up(reordered(moved, write)), expected)


@pytest.mark.parametrize(
    "reach",
    [
        lambda x: x.shadow_copy().indices,
        lambda x: copy.copy(x).indices,
        lambda x: x.find_indice_pair("a").out_indices,
        lambda x: sp.SparseMaxPool3d(2, indice_key="b")(x).indice_dict["b"].indices,
        lambda x: torch.compile(lambda y: (y.features + 1, y.indices), backend="eager", fullgraph=True)(x)[1],
    ],
)
def test_an_edit_is_found_however_the_indices_were_reached(device, reach):
    down, up = sp.SparseConv3d(4, 4, 2, 2, indice_key="a").to(device), sp.SparseInverseConv3d(4, 4, 2, "a").to(device)
    x = down(small_scene(sp, device))
    indices = reach(x)
    indices.data.copy_(indices.flip(0))
    with pytest.raises(ValueError, match="rows have been moved"):
        up(x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", ["assigned", "in place"])
def test_a_submanifold_key_is_refused_for_reordered_rows(device, write, mode):
    layer = sp.SubMConv3d(4, 4, 3, indice_key="a").to(device)
    with mode():
        expected = layer(layer(small_scene(sp, device)))
        moved = reordered(layer(small_scene(sp, device)), write)
        with pytest.raises(ValueError, match="rows have been moved"):
            layer(moved)
        assert_same(layer(reordered(moved, write)), expected)


@WHOLE_GRAPH
def test_compiled_code_refuses_reordered_rows_too():
    down, up = sp.SparseConv3d(4, 4, 2, 2, indice_key="a"), sp.SparseInverseConv3d(4, 4, 2, "a")
    compiled = torch.compile(lambda x: up(reordered(down(x), "assigned")).features, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="rows have been moved"):
        compiled(small_scene(sp))


@pytest.mark.parametrize("name", ["features", "_features", "indices"])
def test_compiled_code_follows_an_assignment(name):
    first, second = sp.SubMConv3d(4, 4, 3), sp.SubMConv3d(4, 4, 3)

    def model(x):
        x = first(x)
        setattr(x, name, getattr(x, name) * 2)
        return second(x)

    x = small_scene(sp)
    assert_same(torch.compile(model, backend="aot_eager", fullgraph=TORCH >= (2, 7))(x), model(x))


def half_outside(device, column, value):
    x = small_scene(sp, device, rows=100)
    x.indices[50:, column] = value
    return x


OUTSIDE = [(0, BATCHES), (0, -1), (1, 8), (2, -1), (3, 2**31 - 1)]


@pytest.mark.parametrize(("column", "value"), OUTSIDE)
def test_dense_and_global_pooling_refuse_rows_outside_the_grid(device, column, value):
    dense = sp.SparseSequential(sp.SubMConv3d(4, 4, 3), sp.ToDense()).to(device).eval()
    frozen = kt.freeze(dense, small_scene(sp, device))
    compiled = torch.compile(lambda x: x.dense(False), backend="aot_eager", fullgraph=True)
    for call in (dense, frozen, compiled, sp.SparseGlobalMaxPool(), sp.SparseGlobalAvgPool()):
        with pytest.raises(
            ValueError, match=r"50 of 100 rows are outside the batch_size 2 or the spatial_shape \[8, 9"
        ):
            call(half_outside(device, column, value))
    x = small_scene(sp, device)
    torch.testing.assert_close(frozen(x), dense(x))


@pytest.mark.parametrize(("column", "value"), OUTSIDE)
def test_a_strided_layer_warns_of_rows_outside_the_grid(device, column, value):
    layer = sp.SparseMaxPool3d(2)
    with pytest.warns(UserWarning, match="rows outside .* are left out"):
        found = layer(x := half_outside(device, column, value))
    assert_same(found, layer(x.select_by_index(torch.arange(50))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="rows outside"):
            layer(x)


def test_dense_replays_in_a_cuda_graph(cuda):
    x, graph = small_scene(sp, cuda), torch.cuda.CUDAGraph()
    expected = x.dense()
    with torch.cuda.graph(graph):
        replayed = x.dense()
    graph.replay()
    assert torch.equal(replayed, expected)
