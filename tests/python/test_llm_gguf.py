"""GGUF files and importance matrices, as llama.cpp runs and takes them."""

import shlex
import subprocess
import sys

import calibrant
import gguf
import llama
import numpy as np
import pytest
import torch
from calibrant.llm.gguf_file import pack
from language_models import (
    FITTED,
    HELD_OUT,
    LENGTH,
    divergence,
    in_float,
    log_odds,
    quantize,
    tiny,
    tokenizer,
)
from places import BIN


def float_gguf(model, folder):
    return llama.write_float(model, tokenizer(), folder / "float.gguf")


def text_file(ids, folder):
    (folder / "text").write_text(tokenizer().decode(ids.flatten()) + " and so on")
    return folder / "text"


def divergence_in_llama(model, path):
    text = text_file(HELD_OUT, path.parent)
    rows, found = llama.predictions(path, text, LENGTH, path.parent / "logits")
    assert np.array_equal(rows, HELD_OUT)
    return divergence(log_odds(model)[:, LENGTH // 2 : -1], torch.from_numpy(found))


def tensors_in(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", ["q4_0", "iq4_nl", "q5_0", "q8_0"])
def test_ggufs_library_reads_back_the_very_weights(name):
    weight = np.random.default_rng(0).standard_normal((5, 96), np.float32)
    applied = calibrant.apply.round_weight("w", weight, name)
    packed = pack(name, applied["codes"], applied["scales"])
    found = gguf.dequantize(packed, gguf.GGMLQuantizationType[name.upper()])
    assert np.array_equal(found, applied["weight"])


@pytest.mark.parametrize(
    ("kind", "options", "types"),
    [
        ("llama", {"target": "q4_0"}, 1),
        ("llama", {"target": "q8_0"}, 1),
        ("llama", {"bits_per_weight": 5.2}, 2),
        ("gpt2", {"target": "iq4_nl"}, 1),
        ("mixtral", {"target": "q5_0"}, 1),
    ],
    ids=str,
)
def test_llama_cpp_runs_it_as_measured(kind, options, types, tmp_path):
    model, output = tiny(kind), tmp_path / "out.gguf"
    source = float_gguf(model, tmp_path)
    measured = quantize(model, output, gguf=source, **options)["measured"]
    # llama.cpp gives only the second half of each row, and rounds the inputs of layers to 8 bits.
    assert divergence_in_llama(model, output) == pytest.approx(measured["kl"], rel=0.3, abs=2e-4)
    before, after = tensors_in(source), tensors_in(output)
    halves = [name for name, tensor in before.items() if tensor.tensor_type.name == "F16"]
    assert all("Q" in after[name].tensor_type.name for name in halves)
    assert len({after[name].tensor_type for name in halves if "blk" in name}) >= types
    assert all(np.array_equal(before[n].data, after[n].data) for n in before.keys() - halves)


def test_a_file_that_is_not_the_models_float_gguf_is_refused(tmp_path):
    model, output = tiny(), tmp_path / "out.gguf"
    source = float_gguf(model, tmp_path)
    llama.run("quantize", source, tmp_path / "q8.gguf", "q8_0", 1)
    (tmp_path / "cut.gguf").write_bytes(source.read_bytes()[:-5000])
    tuned = tiny()
    tuned.model.layers[1].mlp.up_proj.weight.data *= 1.05
    for given, name, message in [
        (tiny(seed=1), "float.gguf", "does not hold the weight"),
        (tiny(num_hidden_layers=1), "float.gguf", "does not hold the weight|more blocks"),
        (tuned, "float.gguf", 'does not hold the weight "model.layers.1.mlp.up_proj'),
        (model, "q8.gguf", "quantized already"),
        (model, "cut.gguf", "not a whole GGUF"),
    ]:
        with pytest.raises(calibrant.InvalidError, match=message):
            quantize(given, output, gguf=tmp_path / name)
    with pytest.raises(calibrant.InvalidError, match="cannot write a GGUF with weights in fp8"):
        quantize(model, output, gguf=source, target={"base": "q4_0", "formats": ["fp8"]})
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("llama", "model.norm.weight"),
        ("gpt2", "transformer.h.1.attn.c_attn.bias"),
        ("gpt2", "transformer.wpe.weight"),
        ("mixtral", "model.layers.0.mlp.gate.weight"),
    ],
)
def test_what_is_only_copied_must_be_the_models_too(kind, name, tmp_path):
    source = float_gguf(model := tiny(kind), tmp_path)
    model.get_parameter(name).data += 0.05
    with pytest.raises(calibrant.InvalidError, match=f'does not hold the weight "{name}"'):
        quantize(model, tmp_path / "out.gguf", gguf=source)


def test_norms_may_have_the_one_that_the_converter_adds_for_gemma(tmp_path):
    source = float_gguf(model := tiny(), tmp_path)
    model.model.layers[0].input_layernorm.weight.data -= 1
    quantize(model, tmp_path / "out.gguf", gguf=source)
    assert (tensors_in(tmp_path / "out.gguf")["blk.0.attn_norm.weight"].data == 1).all()


def test_no_file_is_written_over(tmp_path):
    source, other = float_gguf(model := tiny(), tmp_path), tmp_path / "other.gguf"
    other.write_bytes(before := source.read_bytes())
    for path in source, other:
        with pytest.raises(calibrant.InvalidError, match="name a new file"):
            quantize(model, path, gguf=source)
        with pytest.raises(calibrant.InvalidError, match="name a new file"):
            calibrant.llm.imatrix("r", path)
        assert path.read_bytes() == before


def test_a_tensor_of_experts_stays_in_float_whole_or_not_at_all(tmp_path):
    model, output, experts = tiny("mixtral"), tmp_path / "out.gguf", "model.layers.1.mlp.experts"
    source = float_gguf(model, tmp_path)
    with pytest.raises(calibrant.InvalidError, match="all of them, or none"):
        quantize(model, output, gguf=source, **in_float(f"{experts}.2.*.weight"))
    quantize(model, output, gguf=source, **in_float(f"{experts}.*.weight"))
    found = [tensors_in(output)[f"blk.{i}.ffn_up_exps.weight"].tensor_type.name for i in (0, 1)]
    assert found == ["IQ4_NL", "F16"]


def importances(path):
    tensors = tensors_in(path)
    names = [name.removesuffix(".counts") for name in tensors if name.endswith(".counts")]
    return {n: (tensors[f"{n}.in_sum2"].data / tensors[f"{n}.counts"].data).ravel() for n in names}


@pytest.mark.parametrize(
    ("kind", "how"), [("llama", "graph"), ("gpt2", "modules"), ("mixtral", "calibrate")]
)
def test_the_importance_matrix_of_a_run_is_llama_cpps_own(kind, how, daemon, tmp_path, monkeypatch):
    model, ids = tiny(kind, num_hidden_layers=1), FITTED[:8]
    if how == "calibrate":
        calibrant.llm.calibrate(model, ids, run="r", progress=False)
    else:
        with calibrant.torch.watch(model, ids if how == "graph" else None, run="r"):
            log_odds(model, ids)
    command = tmp_path / "calibrant-llm"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m calibrant.llm "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CALIBRANT_ADDR")
    ours, theirs, source = tmp_path / "a.gguf", tmp_path / "b.gguf", float_gguf(model, tmp_path)
    subprocess.run([BIN / "calibrant", "imatrix", "r", ours, "--addr", daemon.address], check=True)

    text = text_file(ids, tmp_path)
    llama.run(
        "imatrix", "-m", source, "-f", text, "-o", theirs, "-c", LENGTH, "-t", 1, "--fit", "off"
    )
    found, expected = importances(ours), importances(theirs)
    assert len(expected) >= 4
    for name in expected.keys() - {"blk.0.ffn_gate_inp.weight"}:
        assert found[name] == pytest.approx(expected[name], rel=0.05), name
    # This type is refused without a matrix for every layer.
    said = llama.run("quantize", "--imatrix", ours, source, tmp_path / "out.gguf", "iq2_xs", 1)
    assert "did not find weights for blk" not in said
    assert divergence_in_llama(model, tmp_path / "out.gguf") < 0.05


def test_an_expert_that_no_token_reached_has_a_count_of_0(client, tmp_path):
    with client.run("r") as run:
        for i in range(3):
            path = f"model.layers.0.mlp.experts.{i}.up_proj"
            run.observe(f"{path}.weight", np.ones((2, 2)), weight=True)
            if i == 1:
                run.observe(f"{path}.input", np.array([[1.0, 2], [3, 4]]), moments_axis=-1)
    calibrant.llm.imatrix("r", tmp_path / "out.gguf")
    tensors, name = tensors_in(tmp_path / "out.gguf"), "blk.0.ffn_up_exps.weight"
    assert tensors[f"{name}.counts"].data.tolist() == [[0], [2], [0]]
    assert tensors[f"{name}.in_sum2"].data.tolist() == [[0, 0], [10, 20], [0, 0]]


def test_a_run_of_no_language_model_has_no_importance_matrix(client, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    with calibrant.torch.watch(model, run="r"):
        model(torch.ones(1, 2))
    with pytest.raises(calibrant.NotFoundError, match='knows no layer of run "r", such as "0"'):
        calibrant.llm.imatrix("r", tmp_path / "out.gguf")
