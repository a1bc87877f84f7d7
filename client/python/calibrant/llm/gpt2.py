"""GPT-2 as the OPT model that computes the same.

GPT-2 keeps its matrices transposed, in a module that compressed-tensors does not quantize. OPT is
the same network with linear layers, and a table of positions that starts two rows later.
"""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import OPTConfig, OPTForCausalLM

from calibrant.llm.layers import refusal
from calibrant.llm.model import Model

_NAMES = {
    "ln_1": ["self_attn_layer_norm"],
    "attn.c_attn": [f"self_attn.{part}_proj" for part in "qkv"],
    "attn.c_proj": ["self_attn.out_proj"],
    "ln_2": ["final_layer_norm"],
    "mlp.c_fc": ["fc1"],
    "mlp.c_proj": ["fc2"],
}
_USUAL = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "layer_norm_epsilon": 1e-5,
}


def as_opt(gpt2: Model) -> Model:
    """It shares the model's weights, and its layers know what they were."""
    opt = Model(_restated(gpt2.module), gpt2.with_caches)
    origins = {name: origin for origin, names in _NAMES.items() for name in names}
    for old, new in zip(gpt2.blocks, opt.blocks, strict=True):
        for layer in new.layers:
            layer.origin = f"{old.path}.{origins[layer.path.removeprefix(new.path + '.')]}"
    return opt


def _restated(model: Any) -> Any:
    old, body = model.config, model.transformer
    if unusual := [key for key, value in _USUAL.items() if getattr(old, key) != value]:
        raise refusal(model, f"a checkpoint cannot hold its {unusual[0]}; write a GGUF")
    kept = "vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings "
    kept += "activation_function tie_word_embeddings bos_token_id eos_token_id pad_token_id"
    settings = {key: getattr(old, key) for key in kept.split()}
    state = {
        "embed_tokens.weight": body.wte.weight,
        "embed_positions.weight": pad(body.wpe.weight, (0, 0, 2, 0)),
    } | dict(body.ln_f.named_parameters("final_layer_norm"))
    for i, block in enumerate(body.h):
        for name, values in block.named_parameters():
            module, _, kind = name.rpartition(".")
            parts = values.t().chunk(len(_NAMES[module]))
            state |= {
                f"layers.{i}.{n}.{kind}": p for n, p in zip(_NAMES[module], parts, strict=True)
            }
    state = {f"model.decoder.{name}": values.detach() for name, values in state.items()}
    with torch.device("meta"):
        opt: Any = OPTForCausalLM(OPTConfig(ffn_dim=old.n_inner or 4 * old.n_embd, **settings))
    opt.load_state_dict(state | {"lm_head.weight": model.lm_head.weight.detach()}, assign=True)
    opt.tie_weights()
    opt.generation_config = model.generation_config
    return opt
