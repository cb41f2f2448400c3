"""AdamW under what people do to an optimiser. Each scenario runs on ours and on PyTorch's, and must end the same."""

import copy
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing._internal import common_optimizers

import kernels_torch as kt


def parameters(device, count=2, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(4, 6, dtype=dtype).to(device).requires_grad_() for _ in range(count)]


def train(optimizer, steps=3, layout=lambda grad: grad):
    for _ in range(steps):
        for group in optimizer.param_groups:
            for param in group["params"]:
                param.grad = layout(torch.randn(param.shape, dtype=param.dtype).to(param.device))
        optimizer.step()
    return optimizer


def resumed_in_another_order(kind, device):
    params = parameters(device)
    saved = train(kind(params)).state_dict()
    resumed = kind(params[::-1])

    def swap(_, given):
        return given | {"state": {0: given["state"][1], 1: given["state"][0]}}

    resumed.register_load_state_dict_pre_hook(swap)
    resumed.register_load_state_dict_post_hook(lambda own: own.state[params[0]]["exp_avg"].mul_(3))
    resumed.load_state_dict(saved)
    return train(resumed)


def saved_through_a_hook(kind, device):
    optimizer = train(kind(parameters(device)))
    with optimizer.register_state_dict_post_hook(lambda _, saved: {"inner": saved}):
        optimizer.load_state_dict(optimizer.state_dict()["inner"])
    return train(optimizer)


def counts_edited(kind, device):
    params = parameters(device, 4)
    optimizer = train(kind(params), 200)
    optimizer.state[params[0]]["step"].zero_()
    optimizer.state[params[1]]["step"] = torch.tensor(7.0, dtype=torch.float64)
    del optimizer.state[params[2]]
    train(optimizer, 1)
    assert [int(optimizer.state[param]["step"]) for param in params] == [1, 8, 1, 201]
    return optimizer


def regrouped(kind, device):
    params = parameters(device, 4)
    optimizer = train(kind(params[:3]))
    optimizer.add_param_group({"params": [optimizer.param_groups[0]["params"].pop(), params[3]], "lr": 0.1})
    return train(optimizer)


def pruned_as_in_densification(kind, device):
    optimizer = train(kind(parameters(device)))
    old = optimizer.param_groups[0]["params"][0]
    new = optimizer.param_groups[0]["params"][0] = old.detach()[::2].requires_grad_()
    optimizer.state[new] = {k: v if k == "step" else v[::2] for k, v in optimizer.state.pop(old).items()}
    return train(optimizer)


def from_an_old_checkpoint(kind, device):
    optimizer = train(kind(parameters(device)))
    saved = copy.deepcopy(optimizer.state_dict())
    for name in ("maximize", "foreach", "capturable", "differentiable", "fused", "decoupled_weight_decay"):
        saved["param_groups"][0].pop(name, None)
    saved["state"][0]["step"], saved["state"][1]["step"] = 3, 5.0
    optimizer.load_state_dict(saved)
    return train(optimizer)


def with_state_of_its_users(kind, device):
    optimizer = train(kind(parameters(device)))
    optimizer.state["epoch"] = 4
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state.pop("epoch") == 4
    return train(optimizer)


def in_other_layouts(kind, device):
    a, b, c = (param.detach() for param in parameters(device, 3))
    params = [view.requires_grad_() for view in (a[:, ::2], b.T, c)]
    return train(train(kind(params, amsgrad=True)), layout=lambda grad: grad.T.contiguous().T)


def copied(kind, device):
    return train(copy.deepcopy(train(kind(parameters(device)))))


def listed_twice(kind, device):
    with pytest.warns(UserWarning, match="duplicate"):
        return train(kind(parameters(device) * 2, foreach=False))


def with_complex_parameters(kind, device):
    return train(kind(parameters(device, dtype=torch.complex128), amsgrad=True))


def with_step_hooks(kind, device):
    optimizer = kind(parameters(device))
    calls = []
    optimizer.register_step_pre_hook(lambda *_: calls.append("pre"))
    optimizer.register_step_post_hook(lambda *_: calls.append("post"))
    train(optimizer, 2)
    assert calls == ["pre", "post"] * 2
    return optimizer


def moved_to_the_cpu_and_back(kind, device):
    optimizer = train(kind(parameters(device)))
    for state in optimizer.state.values():
        state.update({k: v.cpu().clone().to("cpu" if k == "step" else device) for k, v in state.items()})
    return train(optimizer)


def outcome(optimizer):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    return params, [{k: v.cpu() for k, v in optimizer.state[param].items()} for param in params]


def assert_same(ours, theirs):
    torch.testing.assert_close(outcome(ours), outcome(theirs), check_dtype=False)


@pytest.mark.parametrize(
    "scenario",
    [
        resumed_in_another_order,
        saved_through_a_hook,
        counts_edited,
        regrouped,
        pruned_as_in_densification,
        from_an_old_checkpoint,
        with_state_of_its_users,
        in_other_layouts,
        copied,
        listed_twice,
        with_complex_parameters,
        with_step_hooks,
        moved_to_the_cpu_and_back,
    ],
)
def test_ends_as_pytorch_does(device, scenario):
    theirs = scenario(torch.optim.AdamW, device)
    assert_same(scenario(kt.AdamW, device), theirs)


INFO = next(info for info in common_optimizers.optim_db if info.optim_cls is torch.optim.AdamW)


def test_pytorchs_own_inputs(device):
    cases = common_optimizers._get_optim_inputs_including_global_cliquey_kwargs(
        device.type, torch.float32, INFO, skip=("differentiable",)
    )
    assert len(cases) >= 10
    for case in cases:
        ours, theirs = (
            train(kind(parameters(device, dtype=torch.float32), **copy.deepcopy(case.kwargs)))
            for kind in (kt.AdamW, torch.optim.AdamW)
        )
        assert_same(ours, theirs)
        torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
        assert ours.state_dict()["param_groups"] == theirs.state_dict()["param_groups"]


def test_pytorchs_own_bad_inputs():
    cases = INFO.optim_error_inputs_func(device="cpu", dtype=torch.float32)
    assert len(cases) > 5
    for case in cases:
        given = case.optimizer_error_input
        expects = pytest.warns if issubclass(case.error_type, Warning) else pytest.raises
        with expects(case.error_type, match=case.error_regex):
            kt.AdamW(parameters("cpu") if given.params is None else given.params, **given.kwargs)


def test_a_differentiable_step_is_refused():
    with pytest.raises(NotImplementedError, match="differentiable"):
        train(kt.AdamW(parameters("cpu"), differentiable=True))


@pytest.mark.parametrize("unscaled_first", [False, True])
def test_with_fused_a_grad_scaler_skips_overflows_without_waiting_for_the_gpu(device, unscaled_first):
    def run(kind, sync_mode):
        params = parameters(device, dtype=torch.float32)
        optimizer, scaler = kind(params), torch.amp.GradScaler(device.type)
        for factor in (1, float("inf"), 2):
            optimizer.zero_grad()
            scaler.scale(sum((param * factor).square().sum() for param in params)).backward()
            if unscaled_first:
                scaler.unscale_(optimizer)
            set_sync_mode(sync_mode)
            try:
                scaler.step(optimizer)
            finally:
                set_sync_mode("default")
            scaler.update()
        return outcome(optimizer), [param.grad for param in params], scaler.get_scale()

    set_sync_mode = torch.cuda.set_sync_debug_mode if device.type == "cuda" else str
    torch.testing.assert_close(run(partial(kt.AdamW, fused=True), "error"), run(torch.optim.AdamW, "default"))


def test_a_state_dict_of_version_1_loads_whole(device):
    """The file has the parameters, the state dict, and the parameters that the same release got a step later."""
    saved = torch.load(Path(__file__).with_name("adamw_state_1.pt"))
    params = [param.to(device).requires_grad_() for param in saved["params"]]
    optimizer = kt.AdamW([{"params": params[:2]}, {"params": params[2:]}])
    optimizer.load_state_dict(saved["state_dict"])
    again = optimizer.state_dict()
    torch.testing.assert_close(again["state"], saved["state_dict"]["state"], rtol=0, atol=0, check_device=False)
    for group, old in zip(again["param_groups"], saved["state_dict"]["param_groups"], strict=True):
        assert old.items() <= group.items()
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    torch.testing.assert_close(params, saved["stepped"], check_device=False)


def test_counts_of_their_own_still_share_launches(cuda):
    optimizer = train(kt.AdamW(parameters(cuda, 300, torch.float32)), 1)
    for steps, state in enumerate(optimizer.state.values()):
        state.update({k: v.cpu().to(cuda) + (steps if k == "step" else 0) for k, v in state.items()})
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        optimizer.step()
    assert sum("kernels::" in event.name for event in profile.events()) == 3
