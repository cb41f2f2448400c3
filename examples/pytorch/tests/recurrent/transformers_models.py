"""Small random models of transformers, with and without a stand-in.

transformers looks for such packages as it is imported, so each run is a process: this file, with DEVICE, FILE and the
models' names.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

SHARED = {"vocab_size": 97, "hidden_size": 64, "num_hidden_layers": 2, "initializer_range": 0.2, "eos_token_id": None}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 96}
LAYERS = ["linear_attention", "full_attention"]
DELTA = ATTENTION | {"layer_types": LAYERS, "head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 24}
CONFIGS = {
    "mamba": {"state_size": 8},
    "mamba2": {"state_size": 8, "num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "qwen3_next": DELTA | {"mlp_only_layers": [0, 1]},
    "qwen3_5_text": DELTA,
    "olmo_hybrid": DELTA | {"linear_num_value_heads": 2, "pad_token_id": 0},
    "kimi_linear": ATTENTION
    | {"layer_types": LAYERS, "mlp_layer_types": ["dense"] * 2, "num_key_value_heads": 4, "pad_token_id": 0}
    | {"linear_head_dim": 16, "linear_num_heads": 2, "kv_lora_rank": 16, "bos_token_id": None},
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
    """A name may end in a type for autocast, such as /bfloat16."""
    name, _, cast = name.partition("/")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SHARED, **CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    ids = torch.randint(1, 97, (3, 71)).to(device)
    mask = torch.ones_like(ids)
    mask[1, :5] = 0
    options = {"do_sample": False, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    with Counting() as counting, torch.autocast(device, getattr(torch, cast or "bfloat16"), enabled=bool(cast)):
        trained = model(ids, labels=ids, use_cache=False)
        trained.loss.backward()
        generated = model.generate(ids, attention_mask=mask, max_new_tokens=12, **options)
    values = {"prefill": trained.logits, "generation": torch.stack(generated.logits), "tokens": generated.sequences}
    values |= {key: value.grad for key, value in model.named_parameters()}
    return values, dict(counting.calls)


def with_and_without(stand_in, distribution, names, device, folder):
    """For each model, its values and its counts of calls: first with the stand-in installed, then without."""
    source = shutil.copytree(Path(__file__).parents[2] / "stand_ins" / stand_in, folder / "source")
    site = folder / "site"
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    assert [found.name for found in importlib.metadata.distributions(path=[str(site)])] == [distribution]

    def start(file, *folders):
        path = {"PYTHONPATH": os.pathsep.join(map(str, [*folders, *sys.path]))}
        return subprocess.Popen([sys.executable, __file__, device.type, folder / file, *names], env=os.environ | path)

    assert [run.wait() for run in [start("ours", site), start("theirs")]] == [0, 0]
    ours, theirs = (torch.load(folder / file) for file in ("ours", "theirs"))
    return {name: (ours[name], theirs[name]) for name in names}


if __name__ == "__main__":
    if not any("+kernels" in found.version for found in importlib.metadata.distributions(name="fla-core")):
        sys.modules["fla"] = None  # transformers would take its kernels, which are slow to tune
    torch.backends.cudnn.allow_tf32 = False
    torch.save({name: results_of(name, sys.argv[1]) for name in sys.argv[3:]}, sys.argv[2])
