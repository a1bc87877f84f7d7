"""llama.cpp's programs, and a float GGUF of the few architectures that tests and benchmarks use."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
BIN = Path(os.environ.get("LLAMA_BIN", CACHE / "calibrant" / "llama" / "bin"))
ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "gpt_neox": gguf.MODEL_ARCH.GPTNEOX,
}


def run(program, *arguments):
    done = subprocess.run([BIN / f"llama-{program}", *map(str, arguments)], capture_output=True)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, said[-2000:]
    return said


def predictions(model, text, length, scratch):
    """llama.cpp's rows of tokens for a text, and its log-probabilities in their second halves."""
    options = "-t", 1, "-c", length, "-b", length, "--no-warmup", "--fit", "off"
    run("perplexity", "-m", model, "-f", text, *options, "--kl-divergence-base", scratch)
    _, n_ids, n_rows = np.fromfile(scratch, np.int32, 3, offset=8).tolist()
    rows = np.fromfile(scratch, np.int32, n_rows * length, offset=20).reshape(n_rows, length)
    # Each token has a scale, an offset, and 16 bits for each id.
    layout = [("scale", "f4"), ("least", "f4"), ("codes", "u2", n_ids + n_ids % 2)]
    stored = np.fromfile(scratch, layout, offset=20 + rows.nbytes).reshape(n_rows, -1)
    logs = stored["codes"][..., :n_ids] * stored["scale"][..., None] + stored["least"][..., None]
    return rows, logs


def _tensors(model):
    config = model.config
    for name, parameter in model.named_parameters():
        x, kind = parameter.detach().float().numpy(), name.split(".")[-2]
        if config.model_type == "gpt2" and kind.startswith("c_"):
            x = x.T
        elif kind in ("q_proj", "k_proj"):  # Its rotary embedding pairs neighbours.
            half = config.hidden_size // config.num_attention_heads // 2
            x = x.reshape(-1, 2, half, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        elif kind == "query_key_value":
            x = x.reshape(config.num_attention_heads, 3, -1).swapaxes(0, 1).reshape(x.shape)
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(x, 2, axis=1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
        else:
            yield f"{name}.weight" if kind == "experts" else name, x


def write_float(model, tokenizer, path, splitter="gpt-2"):
    """Much as llama.cpp's converter does, which is not among its packages."""
    config, architecture = model.config, ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 4 * config.hidden_size))
    writer.add_head_count(heads := config.num_attention_heads)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", heads))
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(getattr(config, "rms_norm_eps", 1e-5))
    writer.add_parallel_residual(getattr(config, "use_parallel_residual", False))
    if rope := getattr(config, "rope_parameters", None):
        writer.add_rope_freq_base(rope["rope_theta"])
        share = rope.get("partial_rotary_factor", 1)
        writer.add_rope_dimension_count(int(share * config.hidden_size / heads))
    if config.model_type == "mixtral":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)

    tokens = {i: token for token, i in tokenizer.get_vocab().items()}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([tokens.get(i, f"[PAD{i}]") for i in range(config.vocab_size)])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, x in _tensors(model):
        known = names.get_name(name, (".weight", ".bias"))
        is_half = x.ndim > 1 and "position" not in known and "gate_inp" not in known
        writer.add_tensor(known, np.ascontiguousarray(x, np.float16 if is_half else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
