"""Tiny language models with random weights, and text for them."""

import functools
from pydoc_data.topics import topics

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

N_IDS, LENGTH = 320, 64
TEXT = " ".join(topics["specialnames"].encode("ascii", "ignore").decode().split())[:6000]
SIZES = {
    "vocab_size": N_IDS,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "initializer_range": 0.08,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
KINDS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {},
    "mistral": {"sliding_window": 16},
    "gemma2": {"sliding_window": 16},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16},
    "gpt2": {"intermediate_size": None, "num_key_value_heads": None, "head_dim": None},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": EXPERTS | {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 64},
}


@functools.cache
def tokenizer():
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([TEXT], N_IDS, special_tokens=["<end>"], show_progress=False)
    return transformers.TokenizersBackend(tokenizer_object=trained._tokenizer, eos_token="<end>")


def tiny(kind="llama", dtype=torch.float32, seed=0, **changes):
    torch.manual_seed(seed)
    settings = {k: v for k, v in (SIZES | KINDS.get(kind, {}) | changes).items() if v is not None}
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def rows(start, n):
    ids = torch.tensor(tokenizer()(TEXT)["input_ids"])
    return ids[start * LENGTH : (start + n) * LENGTH].view(n, LENGTH)


FITTED, HELD_OUT = rows(0, 16), rows(16, 4)


def quantize(model, output, data=FITTED, **options):
    import calibrant

    given = {"tokenizer": tokenizer(), "held_out": HELD_OUT, "progress": False, "report": False}
    return calibrant.llm.quantize(model, output, data, **given | options)


def in_float(match, **options):
    return {"overrides": [{"match": match, "type": "float"}]} | options


def load(folder, **options):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(found.values()), found
    return model


@torch.no_grad()
def log_odds(model, ids=HELD_OUT):
    return model(torch.as_tensor(ids).long()).logits.float().log_softmax(-1)


def divergence(exact, other):
    return (exact.exp() * (exact - other)).sum(-1).mean().item()
