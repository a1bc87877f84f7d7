"""Checkpoints of language models, as Transformers loads and runs them."""

import json

import pytest
import torch
import transformers
from language_models import (
    FITTED,
    KINDS,
    TEXT,
    divergence,
    in_float,
    load,
    log_odds,
    quantize,
    tiny,
)
from safetensors.torch import load_file


def assert_as_measured(model, folder, solution, rel=0.01):
    exact, found = log_odds(model), log_odds(load(folder))
    assert divergence(exact, found) == pytest.approx(solution["measured"]["kl"], rel=rel)
    agreement = (exact.argmax(-1) == found.argmax(-1)).float().mean().item()
    assert agreement == pytest.approx(solution["measured"]["top1"], abs=2 * rel)


def tensors_in(folder):
    return {k: x for file in folder.glob("*.safetensors") for k, x in load_file(file).items()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_architecture_runs_as_measured(kind, tmp_path):
    model = tiny(kind)
    solution = quantize(model, tmp_path / "out")
    assert_as_measured(model, tmp_path / "out", solution)
    assert 0 < solution["measured"]["kl"] < 0.03
    assert "caution" not in solution
    assert solution["predicted"]["bits_per_weight"] <= 5
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert saved(TEXT)["input_ids"][:9] == FITTED[0, :9].tolist()


@pytest.mark.parametrize(
    ("target", "kv_cache", "dtype", "layout", "most"),
    [
        ("w4a16", True, torch.bfloat16, "pack-quantized", 0.03),
        ("w8a8", False, torch.float32, "int-quantized", 0.0005),
        ("w8a8", False, torch.float16, "int-quantized", 0.0005),
        ("fp8", True, torch.float32, "float-quantized", 0.005),
        ("nvfp4", False, torch.bfloat16, "nvfp4-pack-quantized", 0.06),
        ("nvfp4a16", False, torch.bfloat16, "nvfp4-pack-quantized", 0.03),
    ],
)
def test_each_target_runs_as_measured(target, kv_cache, dtype, layout, most, tmp_path):
    model = tiny(dtype=dtype)
    solution = quantize(model, tmp_path / "out", target=target, kv_cache=kv_cache)
    assert_as_measured(model, tmp_path / "out", solution, rel=0.03)
    assert solution["measured"]["kl"] < most
    config, tensors = config_of(tmp_path / "out"), tensors_in(tmp_path / "out")
    assert (config["format"], config["ignore"]) == (layout, ["lm_head"])
    assert ("model.layers.1.self_attn.k_scale" in tensors) == kv_cache
    for kind in ("weight", "input") if target == "nvfp4" else ():
        fused = [tensors[f"model.layers.0.self_attn.{p}_proj.{kind}_global_scale"] for p in "qkv"]
        assert len(torch.cat(fused).unique()) == 1


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_a_budget_mixes_formats_and_gains_by_it(kind, tmp_path):
    model = tiny(kind)
    plain = quantize(model, tmp_path / "plain")
    mixed = quantize(model, tmp_path / "mixed", bits_per_weight=6)
    assert_as_measured(model, tmp_path / "mixed", mixed)
    assert mixed["predicted"]["bits_per_weight"] <= 6
    assert mixed["measured"]["kl"] < 0.8 * plain["measured"]["kl"]
    groups = config_of(tmp_path / "mixed")["config_groups"].values()
    assert {group["weights"]["num_bits"] for group in groups} == {4, 8}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_nvfp4_runs_whatever_type_the_model_had(dtype, tmp_path):
    solution = quantize(model := tiny(dtype=dtype), tmp_path / "out", target="nvfp4a16")
    assert_as_measured(model, tmp_path / "out", solution, rel=0.05)
    assert "loads in bfloat16" in solution["caution"]


def test_it_says_when_transformers_cannot_load_the_result(tmp_path):
    model = tiny("gpt_bigcode", num_key_value_heads=None, head_dim=None)
    assert "cannot load" in quantize(model, tmp_path / "int4")["caution"]
    with pytest.raises(AttributeError, match="weight"):
        load(tmp_path / "int4")
    solution = quantize(model, tmp_path / "fp8", target="fp8")
    assert "caution" not in solution
    assert_as_measured(model, tmp_path / "fp8", solution)


def test_gpt2_takes_scales_for_its_cache(tmp_path):
    model = tiny("gpt2")
    solution = quantize(model, tmp_path / "out", target="fp8", kv_cache=True)
    assert_as_measured(model, tmp_path / "out", solution)


def test_experts_have_the_names_that_servers_read_and_routers_stay_in_float(tmp_path):
    model = tiny("mixtral")
    assert_as_measured(model, tmp_path / "out", quantize(model, tmp_path / "out"))
    tensors, moe = tensors_in(tmp_path / "out"), "model.layers.0.block_sparse_moe"
    assert tensors[f"{moe}.experts.3.w3.weight_packed"].shape == (128, 64 // 8)
    assert torch.equal(tensors[f"{moe}.gate.weight"], model.model.layers[0].mlp.gate.weight)
    assert f"{moe}.gate" in config_of(tmp_path / "out")["ignore"]


@pytest.mark.parametrize("options", [{"target": "nvfp4"}, {"bits_per_weight": 5}], ids=str)
def test_experts_that_no_token_reaches_are_written_too(options, tmp_path):
    model = tiny("mixtral", num_hidden_layers=1)
    model.model.layers[0].mlp.gate.weight.data.zero_()
    solution = quantize(model, tmp_path / "out", **options)
    assert solution["measured"]["kl"] < 0.06
    assert ("Transformers misreads" in solution.get("caution", "")) == ("target" in options)
    assert sum("w2.weight_packed" in name for name in tensors_in(tmp_path / "out")) == 4


def test_all_experts_may_stay_in_float(tmp_path):
    model = tiny("mixtral", num_hidden_layers=1)
    solution = quantize(model, tmp_path / "out", **in_float("*.experts.*.weight"))
    assert "Transformers misreads" in solution["caution"]
    found = tensors_in(tmp_path / "out")["model.layers.0.block_sparse_moe.experts.3.w2.weight"]
    assert torch.equal(found, model.model.layers[0].mlp.experts.down_proj[3])


def test_layers_stay_in_float_by_override_or_for_their_width(tmp_path):
    model, kept = tiny(intermediate_size=100), "model.layers.0.self_attn.o_proj"
    solution = quantize(model, tmp_path / "out", **in_float(f"{kept}.weight"))
    assert_as_measured(model, tmp_path / "out", solution)
    odd = [f"model.layers.{i}.mlp.down_proj" for i in range(2)]
    assert config_of(tmp_path / "out")["ignore"] == [kept, *odd, "lm_head"]
    assert "100" in solution["tensors"][f"{odd[0]}.weight"]["reason"]


def test_singular_and_empty_matrices_are_rounded(tmp_path):
    model = tiny()
    model.model.layers[0].input_layernorm.weight.data[:48] = 0
    model.model.layers[1].mlp.up_proj.weight.data.zero_()
    solution = quantize(model, tmp_path / "out", FITTED % 3)
    assert_as_measured(model, tmp_path / "out", solution)
    assert solution["measured"]["kl"] < 0.03
