"""Takes DEVICE and FILE, and saves what small random models give with whichever causal_conv1d is installed."""

import sys
from collections import Counter

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

SHARED = {"vocab_size": 97, "hidden_size": 64, "num_hidden_layers": 2, "initializer_range": 0.2, "eos_token_id": None}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 96}
CONFIGS = {
    "mamba": {"state_size": 8},
    "mamba2": {"state_size": 8, "num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "qwen3_next": ATTENTION
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16, "mlp_only_layers": [0, 1]}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
    "lfm2": ATTENTION | {"layer_types": ["conv", "full_attention"], "conv_bias": True},
}


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})


def results_of(name, device):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SHARED, **CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    ids = torch.randint(1, 97, (3, 21)).to(device)
    mask = torch.ones_like(ids)
    mask[1, :5] = 0
    options = {"do_sample": False, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    with Counting() as counting:
        trained = model(ids, labels=ids, use_cache=False)
        trained.loss.backward()
        generated = model.generate(ids, attention_mask=mask, max_new_tokens=12, **options)
    values = {"prefill": trained.logits, "generation": torch.stack(generated.logits), "tokens": generated.sequences}
    values |= {key: value.grad for key, value in model.named_parameters()}
    return values, dict(counting.calls)


if __name__ == "__main__":
    sys.modules["fla"] = None  # transformers would take its kernels, which are slow to tune
    torch.backends.cudnn.allow_tf32 = False
    torch.save({name: results_of(name, sys.argv[1]) for name in CONFIGS}, sys.argv[2])
