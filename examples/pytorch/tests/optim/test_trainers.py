"""AdamW under Lightning and accelerate, with a GradScaler: they must not be able to tell it from PyTorch's."""

import lightning
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning.pytorch.plugins import MixedPrecision
from torch import nn

import kernels_torch as kt

FACTORS = (1.0, float("inf"), 2.0)  # the second step overflows


def gradient_norm(model):
    return float(torch.cat([param.grad.flatten() for param in model.parameters()]).norm().nan_to_num(-1, -1))


def under_lightning(kind, device):
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.arange(4.0))

        def training_step(self, factor):
            return (self.weight * factor).square().sum()

        def on_before_optimizer_step(self, optimizer):
            seen.append(gradient_norm(self))

        def configure_optimizers(self):
            return kind(self.parameters(), lr=0.1, eps=0.1)

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    precision = MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type))
    trainer = lightning.Trainer(
        accelerator=device.type, devices=1, max_epochs=1, gradient_clip_val=0.5, plugins=precision, **quiet
    )
    trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.tensor(FACTORS)))
    return seen, model.weight


def under_accelerate(kind, device):
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator, seen = Accelerator(cpu=device.type == "cpu"), []
    accelerator.scaler = torch.amp.GradScaler(device.type)
    model = nn.ParameterList([torch.arange(4.0, device=device)])
    optimizer = accelerator.prepare(kind(model.parameters(), lr=0.1))
    optimizer.optimizer.register_step_pre_hook(lambda *_: seen.append(gradient_norm(model)))
    for factor in FACTORS:
        optimizer.zero_grad()
        accelerator.backward((model[0] * factor).square().sum())
        optimizer.step()
        seen.append(optimizer.step_was_skipped)
    return seen, model[0]


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
@pytest.mark.parametrize(("train", "expected"), [(under_lightning, -1), (under_accelerate, False)])
def test_hooks_clipping_and_skipped_steps_are_those_of_pytorchs_default(device, train, expected):
    seen, weight = train(kt.AdamW, device)
    assert seen[:2] == [pytest.approx(56**0.5), expected]
    torch.testing.assert_close((seen, weight), train(torch.optim.AdamW, device))
