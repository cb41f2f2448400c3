"""The comparison's own rules, and its PyTorch formulas against the CPU reference."""

from functools import partial

import pytest
import torch

from bench.peers import adam, dyt, faces, grouping, host, models, networks, norm, recurrent_state, report
from bench.peers.case import OURS, Case, MissingDataError, Row, measure
from bench.peers.voxels import voxel_set


def giving(*values):
    return lambda: lambda: [torch.tensor(value) for value in values]


def test_only_a_peer_that_agrees_gets_a_time():
    contenders = {
        OURS: giving([1.0, 2.0], [3.0]),
        "near": giving([1.0, 2.00001], [3.0]),
        "far": giving([1.0, 2.0], [3.01]),
        "nan": giving([1.0, 2.0], [float("nan")]),
        "other shape": giving([1.0, 2.0], [3.0, 3.0]),
        "broken": lambda: 1 / 0,
    }
    row = measure(Case("x", lambda: contenders), lambda work: 1.0)
    assert list(row.microseconds) == [OURS, "near"]
    assert row.problems == dict.fromkeys(["far", "nan", "other shape"], "disagrees") | {"broken": "ZeroDivisionError"}
    assert row.failed


def test_a_missing_peer_is_shown_and_is_no_failure():
    row = measure(Case("x", lambda: {OURS: giving([1.0]), "peer": lambda: __import__("absent_peer")}), lambda work: 1.0)
    assert not row.failed
    assert "| `x` | 1.00 | no absent_peer |  |  |" in report.table([row])


def test_a_row_that_we_lose_is_shown(tmp_path):
    rows = [Row("dyt/won", {OURS: 10, "a": 30, "b": 25}), Row("dyt/lost", {OURS: 2000, "b": 1000}, {"b": 0.002})]
    assert report.table(rows).splitlines()[2:] == [
        "| `dyt/won` | 10.0 | 30.0 | 25.0 | 2.50 |  |",
        "| `dyt/lost` | 2,000 |  | 1,000 | **0.50** | 0.002 |",
    ]
    report.chart(rows, "title", tmp_path / "chart.svg")
    assert all(text in (tmp_path / "chart.svg").read_text() for text in ("dyt/lost", "0.50  b", "2.50  b"))


def test_a_host_row_times_both_sides():
    row = host.measure(next(host.cases()), "cpu", rounds=1)
    assert list(row.microseconds) == [OURS, "PyTorch"]
    assert row.speed_up() > 0


@pytest.mark.parametrize(("network", "channels", "call"), [(models.UNet, 6, None), (models.Backbone, 4, "freeze")])
def test_a_network_row_compares_with_spconv(monkeypatch, network, channels, call):
    """On several threads, spconv's CPU code races."""
    monkeypatch.setattr(pytest.importorskip("spconv.pytorch.conv"), "CPU_ONLY_BUILD", True)
    coords = voxel_set("shell_16")[::5].contiguous()
    case = networks.NetworkCase("network/x", network, channels, lambda: (coords, [41, 32, 32]), False, "f32", call)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    row = networks.measure(case, "cpu", rounds=1)
    torch.set_num_threads(threads)
    assert list(row.microseconds) == [OURS, "spconv"]
    assert 0 < row.differences["spconv"] < 1e-5


@pytest.mark.parametrize("face", faces.FACES)
def test_a_face_row_compares_with_our_spconv_interface(face):
    coords = voxel_set("shell_16")[::3].contiguous()
    small = partial(faces.MinkUNet, widths=(4,) * 9, depths=(1,) * 8)
    row = faces.measure(faces.FaceCase("faces/x", face, lambda: (coords, [32] * 3), False, False, small), "cpu", 1)
    assert list(row.microseconds) == [OURS, faces.BASELINE]
    assert row.differences[faces.BASELINE] < 1e-5


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", grouping.OPERATIONS)
def test_the_plain_forms_of_grouping_agree_with_ours(name, backward):
    row = measure(Case(name, partial(grouping.OPERATIONS[name], voxel_set("shell_16"), backward)), lambda work: 1.0)
    assert list(row.microseconds) == [OURS, "PyTorch"]


def test_voxel_sets(monkeypatch, tmp_path):
    assert voxel_set("shell_16").shape == (848, 4)
    monkeypatch.setenv("KERNELS_DATA_DIR", str(tmp_path))
    with pytest.raises(MissingDataError, match=r"office\.i32"):
        voxel_set("office")


@pytest.mark.parametrize(
    "contenders",
    [
        lambda: adam._dense(torch.float32, [500]),
        lambda: adam._sparse(2, 5000),
        lambda: dyt._contenders(False, torch.float32, 5, 8),
        lambda: dyt._contenders(True, torch.float32, 5, 8),
        lambda: norm._contenders(True, False, torch.float32, 9, 8),
        lambda: norm._contenders(True, True, torch.float32, 9, 8),
        lambda: norm._contenders(False, True, torch.float32, 9, 8),
        lambda: recurrent_state._update_contenders(False, torch.float32, 2, 5),
        lambda: recurrent_state._update_contenders(True, torch.float32, 2, 5),
        lambda: recurrent_state._prefill_contenders(False, 2, 5),
        lambda: recurrent_state._prefill_contenders(True, 2, 5),
        lambda: recurrent_state._decode_contenders(2),
    ],
)
def test_the_formulas_given_to_torch_compile_agree_with_ours(monkeypatch, contenders):
    monkeypatch.setattr(torch, "compile", lambda function: function)
    ours_and_compiled = {key: work for key, work in contenders().items() if key == OURS or "compile" in key}
    names = list(ours_and_compiled)
    assert list(measure(Case("x", lambda: ours_and_compiled), lambda work: 1.0).microseconds) == names
    assert len(names) > 1
