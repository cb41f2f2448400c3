import copy

import pytest
import timm
import torch
import transformers
from support import FLOATS, assert_parity, assert_roughly, leaf
from torch import nn
from transformers.models.mamba2.modeling_mamba2 import MambaRMSNormGated

import kernels_torch as kt


def by_formula(layer, x):
    view = layer.normalized_shape if layer.channels_last else (-1, *[1] * (x.dim() - 2))
    y = torch.tanh(layer.alpha * x) if layer.shift is None else torch.erf(layer.alpha * x + layer.shift)
    y = y if layer.weight is None else y * layer.weight.view(view)
    return y if layer.bias is None else y + layer.bias.view(view)


@pytest.mark.parametrize("dtype", FLOATS[2:])
@pytest.mark.parametrize("dim", [1, -1])
def test_derf_and_a_residual_match_pytorch(device, dtype, dim):
    def theirs(x, residual, alpha, gamma, beta, shift):
        h = x + residual
        return h, (torch.erf(alpha * h + shift).movedim(dim, -1) * gamma + beta).movedim(-1, dim)

    def ours(x, residual, alpha, gamma, beta, shift):
        return kt.dyt_residual(x, residual, alpha, gamma, beta, dim, function="erf", shift=shift)

    inputs = [leaf(*shape, device=device, dtype=dtype) for shape in [(2, 5, 1031, 5)] * 2 + [(1,), (5,), (5,), ()]]
    assert_parity(ours, theirs, inputs)


@pytest.mark.parametrize("frozen", [(), (0,), (1,), (0, 1)])
def test_gradcheck_of_each_result_with_a_residual(device, frozen):
    inputs = [leaf(*shape, device=device) for shape in [(3, 4), (3, 4), (1,), (4,)]]
    assert torch.autograd.gradcheck(kt.dyt_residual, [x.requires_grad_(i not in frozen) for i, x in enumerate(inputs)])


@pytest.mark.parametrize("stream", [torch.bfloat16, torch.float32])
def test_a_residual_gives_the_bits_of_two_steps(device, stream):
    layer, x = kt.nn.DyT(24, device=device), torch.randn(5, 24, device=device).bfloat16()
    residual = torch.randn_like(x, dtype=stream)
    torch.testing.assert_close(layer(x, residual), (x + residual, layer(x + residual)), rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "last"), [(6, True), ((5, 6), True), (4, False)])
@pytest.mark.parametrize("function", ["tanh", "erf"])
def test_the_module_starts_at_a_half_and_follows_the_formula(device, shape, last, function):
    layer = kt.nn.DyT(shape, last, function=function, device=device)
    assert layer.alpha.tolist() == [0.5]
    assert list(layer.state_dict()) == ["alpha", "weight", "bias", "shift"][: 3 + (function == "erf")]
    for param in layer.parameters():
        nn.init.normal_(param)
    x = torch.randn(3, 4, 5, 6, device=device)
    torch.testing.assert_close(layer(x), by_formula(layer, x))
    torch.testing.assert_close(layer(x, x), (2 * x, by_formula(layer, 2 * x)))


def language_model(kind):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 50, "head_dim": 8}
    config = transformers.AutoConfig.for_model(kind, num_attention_heads=4, num_key_value_heads=2, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


MODELS = {  # each with its number of norms, and of those with channels first
    "vit": (lambda: timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, qk_norm=True), 9, 0),
    "convnext": (lambda: timm.create_model("convnext_tiny", depths=[1] * 4, dims=[8, 16, 24, 32]), 9, 5),
    "llama": (lambda: language_model("llama"), 5, 0),
    "gemma": (lambda: language_model("gemma"), 5, 0),
}


@pytest.mark.parametrize("name", MODELS)
def test_converted_models_train_as_the_formula_does(device, name):
    make, norms, channels_first = MODELS[name]
    model = make().to(device)
    names = set(model.state_dict())
    assert kt.nn.convert_to_dyt(model) is model
    layers = [module for module in model.modules() if isinstance(module, kt.nn.DyT)]
    assert (len(layers), sum(not layer.channels_last for layer in layers)) == (norms, channels_first)
    assert all(layer.weight.eq(1).all() for layer in layers)
    assert {key.rpartition(".")[2] for key in set(model.state_dict()) ^ names} == {"alpha"}
    plain = copy.deepcopy(model)
    for module in plain.modules():
        if isinstance(module, kt.nn.DyT):
            module.forward = lambda x, layer=module: by_formula(layer, x)
    is_text = name in ("llama", "gemma")
    x = (torch.randint(0, 50, (2, 9)) if is_text else torch.randn(2, 3, 32, 32)).to(device)

    def results(each):
        out = each(x).logits if is_text else each(x)
        return out, torch.autograd.grad(out.square().mean(), list(each.parameters()))

    with torch.backends.cudnn.flags(allow_tf32=False):
        torch.testing.assert_close(results(model), results(plain), rtol=1e-3, atol=1e-6)
    with torch.autocast(device.type, torch.bfloat16):
        assert_roughly(results(model)[0], results(plain)[0].cpu().double())


def test_pytorchs_encoder_does_not_go_round_the_new_layers(device):
    layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True)
    model, x = kt.nn.convert_to_dyt(nn.TransformerEncoder(layer, 2).to(device)), torch.randn(2, 5, 16, device=device)
    padding = torch.zeros(2, 5, dtype=torch.bool, device=device)
    trained = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x, src_key_padding_mask=padding), trained)


def test_shared_norms_stay_shared_and_strange_ones_are_named():
    class SquaredLayerNorm(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x).square()

    norm = nn.RMSNorm(4, elementwise_affine=False)
    model = kt.nn.convert_to_dyt(nn.Sequential(norm, norm), 0.8, function="erf")
    assert model[0] is model[1]
    assert [param.tolist() for param in model.parameters()] == [[pytest.approx(0.8)], [0]]
    assert isinstance(kt.nn.convert_to_dyt(nn.LayerNorm(3, device="meta")), kt.nn.DyT)
    model = nn.Sequential(norm, SquaredLayerNorm(4))
    with pytest.raises(ValueError, match="1 is a SquaredLayerNorm, but no plain"):
        kt.nn.convert_to_dyt(model)
    assert model[0] is norm


class AddingRMSNorm(nn.RMSNorm):
    def forward(self, x, residual=None):
        return super().forward(x) if residual is None else (super().forward(x + residual), x + residual)


@pytest.mark.parametrize(("make", "other"), [(AddingRMSNorm, "residual"), (MambaRMSNormGated, "gate")])
def test_a_norm_that_takes_more_than_its_input_is_refused(make, other):
    model = nn.Sequential(nn.LayerNorm(4), make(4))
    with pytest.raises(ValueError, match=f"1 is a {make.__name__}, .* it also takes {other}"):
        kt.nn.convert_to_dyt(model)
    assert type(model[0]) is nn.LayerNorm


def test_a_fused_model_is_converted():
    model, x = kt.nn.convert_to_dyt(kt.fuse(nn.Sequential(nn.LayerNorm(4), nn.ReLU()))), torch.randn(3, 4)
    torch.testing.assert_close(model(x), (x / 2).tanh().relu())
