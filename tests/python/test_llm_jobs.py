"""Quantizing a language model: its text, its sources, its failures and its command."""

import json
import re
import shlex

import calibrant
import llama
import peft
import pytest
import torch
import transformers
from calibrant.llm import fit, survey, text
from calibrant.llm.__main__ import main
from calibrant.llm.layers import Layer
from calibrant.llm.model import Model
from calibrant.llm.sums import InputSums
from calibrant.torch import isolate
from language_models import (
    FITTED,
    TEXT,
    divergence,
    in_float,
    load,
    log_odds,
    quantize,
    tiny,
    tokenizer,
)
from manual import EXAMPLES
from torch.utils._python_dispatch import TorchDispatchMode


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "out"
    return quantize(tiny(), folder), contents(folder)


@pytest.fixture
def saved(tmp_path):
    for part in tiny(), tokenizer():
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "model"


def test_a_model_in_training_is_left_as_it_was(plain, tmp_path):
    model = tiny().train()
    model.gradient_checkpointing_enable()
    before, config, state = log_odds(model), model.config.to_dict(), torch.get_rng_state()
    quantize(model, tmp_path / "out")
    assert contents(tmp_path / "out") == plain[1]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(before, log_odds(model))
    assert config == model.config.to_dict()
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert all(m.training and "forward" not in m.__dict__ for m in model.modules())


def test_the_hubs_kernels_are_set_aside_and_put_back(saved, tmp_path):
    model, seen = transformers.AutoModelForCausalLM.from_pretrained(saved, use_kernels=True), set()
    model.register_forward_hook(lambda *_: seen.add(model.use_kernels))
    quantize(model, tmp_path / "out")
    assert (seen, model.use_kernels) == ({False}, True)


def test_padding_repeats_and_the_form_of_the_data_change_nothing(plain, tmp_path):
    padded = torch.nn.functional.pad(FITTED, (3, 5), value=7)
    mask = torch.nn.functional.pad(torch.ones_like(FITTED), (3, 5))
    forms = [
        {"input_ids": padded[:4], "attention_mask": mask[:4]},
        {"input_ids": padded[4:8].tolist(), "attention_mask": mask[4:8].tolist()},
        FITTED[8:12].numpy().astype("uint16"),
        *FITTED.tolist(),
    ]
    quantize(tiny(), tmp_path / "out", iter(forms))
    assert contents(tmp_path / "out") == plain[1]


def test_the_passes_that_save_memory_change_nothing(tmp_path, monkeypatch):
    quantize(tiny("mixtral"), tmp_path / "held", bits_per_weight=5)
    monkeypatch.setattr(survey, "_MOST_HELD_BYTES", 0)
    monkeypatch.setattr(fit, "_MOST_SUMS_BYTES", 0)
    monkeypatch.delattr(fit._Rounded, "part")  # as on a GPU
    quantize(tiny("mixtral"), tmp_path / "again", bits_per_weight=5)
    assert contents(tmp_path / "held") == contents(tmp_path / "again")


def test_the_survey_finds_fishers_matrix_through_capped_logits():
    """At one position of the last layer, the exact matrix is small enough to compute."""
    module, ids = tiny("gemma2"), FITTED[:1, :1]
    module.config.final_logit_softcapping = 0.3
    described = Model(module, with_caches=False)
    last = described.layers[-1]

    def logits_with(noise):
        with module.get_submodule(last.path).register_forward_hook(lambda _m, _x, y: y + noise):
            return module(ids).logits[0, 0]

    zero = torch.zeros(len(last.weight))
    slopes, odds = (
        torch.autograd.functional.jacobian(logits_with, zero),
        logits_with(zero).softmax(0),
    )
    exact = odds @ (slopes - odds @ slopes).square().sum(1)
    with described.tapped(ids):
        found = survey.Survey(described, {"activations": {}, "gains": {}})
        found.run([ids.expand(2000, 1)])
    assert found.squares[0][last.input].mean().item() == pytest.approx(exact.item(), rel=0.05)


def test_a_few_tokens_do_not_make_a_layers_gain():
    described, ids = Model(tiny(), False), torch.arange(64)[None]
    layer = described.layers[0]
    sizes = torch.tensor([1000.0, 0, *[1] * 62])

    class Given(survey.Survey):
        def _take_gradient(self, layer, gradient):
            super()._take_gradient(layer, sizes[:, None].expand_as(gradient))

    with described.tapped(ids):
        found = Given(described, {"activations": {}, "gains": {layer.output: {"axis": -1}}})
        found.run([ids])
    gains = found.summaries[layer.output].gain["noise"]
    assert gains == pytest.approx([sizes.mean().item() ** 2] * len(layer.weight), rel=1e-3)


@pytest.mark.parametrize("sizes", [[4000], [3000, 1, 999]])
def test_any_batches_tell_a_drift_from_chance_and_leave_the_precision_inherited(sizes, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    x = torch.randn(4000, 32, generator=torch.Generator().manual_seed(0))
    sums = InputSums(layer := Layer("w", "w", torch.eye(32), None), len(x))
    for batch in x.split(sizes):
        sums.add(batch, batch / 10, torch.ones(len(batch)))
    found = sums.drift(layer)
    assert found["drift"] == pytest.approx((x.T @ x / 10).numpy(), abs=0.5)
    assert (found["chance"] ** 2).sum() < (found["drift"] ** 2).sum() / 50
    torch.backends.fp32_precision = "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.mark.parametrize("seed", [0, 1], ids=["the same model", "another model"])
def test_an_interrupted_job_goes_on_where_it_was(seed, plain, tmp_path, monkeypatch):
    rounded, round_layer = [], fit.round_layer

    def interrupted(layer, *args, **kwargs):
        rounded.append(layer.name)
        if len(rounded) == 10:
            with pytest.raises(calibrant.InvalidError, match="another job is writing"):
                quantize(tiny(), tmp_path / "out")
            raise KeyboardInterrupt
        return round_layer(layer, *args, **kwargs)

    monkeypatch.setattr(fit, "round_layer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        quantize(tiny(seed=seed), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    solution = quantize(tiny(), tmp_path / "out")
    assert len(rounded) - 10 == (14 if seed else 7)
    assert (solution["measured"], contents(tmp_path / "out")) == (plain[0]["measured"], plain[1])
    assert len(list(tmp_path.iterdir())) == 1


def with_adapters():
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    return peft.get_peft_model(tiny(), config)


def with_nan():
    model = tiny()
    model.model.layers[1].mlp.up_proj.weight.data[3, 3] = torch.nan
    return model


def with_a_shared_block():
    model = tiny()
    model.model.layers.append(model.model.layers[0])
    model.config.num_hidden_layers = 3
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (tiny, {"data": FITTED[:2].repeat(9, 1)}, "128 tokens, not counting rows that repeat"),
        (tiny, {"data": FITTED + 300}, "use the model's own tokenizer"),
        (tiny, {"data": [TEXT]}, "holds a str; give arrays of token ids"),
        (tiny, {"data": None}, "either data or a run"),
        (tiny, {"target": "int8"}, "no target for language models"),
        (tiny, {"target": "q4_0"}, "needs the model's float GGUF"),
        (tiny, {"target": {"base": "nvfp4", "formats": ["int4-64"]}}, "cannot write a checkpoint"),
        (tiny, {"target": {"base": "w4a16", "formats": ["q4_0"]}}, "cannot write a checkpoint"),
        (tiny, {"bits_per_weight": 3}, "bits"),
        (lambda: tiny("mixtral"), in_float("model.layers.0.*.weight"), "all of them, or none"),
        (tiny, in_float("model.layers.0.self_attn.k", kv_cache=True), "all of them, or none"),
        (tiny, {"tokenizer": None}, "give tokenizer="),
        (lambda: with_adapters().get_base_model(), {}, "it has adapters"),
        (lambda: tiny(dtype=torch.float64), {}, "it is in torch.float64"),
        (tiny, {"tokenizer": 3}, "give one of Transformers"),
        (tiny, {"held_out": FITTED[:2]}, "no tokens but those of data"),
        (lambda: "gpt2", {}, "the model is a str"),
        (tiny, {"data": [(FITTED, torch.ones_like(FITTED))]}, "ids and a mask side by side"),
        (with_nan, {}, 'weight "model.layers.1.mlp.up_proj.weight" is not finite'),
        (with_a_shared_block, {}, "share weights"),
        (lambda: tiny().model, {}, "AutoModelForCausalLM"),
        (lambda: tiny().to("meta"), {}, "offloaded"),
        (lambda: torch.nn.Linear(2, 2), {}, "no Transformers model"),
        (lambda: tiny("gpt_oss", num_local_experts=4), {}, "has no form for its weight"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(make, options, message, tmp_path):
    with pytest.raises(calibrant.Error, match=message):
        quantize(make(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_one_row_is_enough_and_odd_settings_for_generation_are_kept(tmp_path):
    model = tiny(max_position_embeddings=1024)
    model.generation_config.temperature = 0.5  # without sampling
    solution = quantize(model, tmp_path / "out", FITTED.flatten(), held_out=None)
    assert solution["measured"]["tokens"] == 1024 // 8
    assert load(tmp_path / "out").generation_config.temperature == 0.5


def test_a_model_that_also_sees_pictures_keeps_its_tower_and_processor(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    tower = sizes | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 16}
    config = transformers.Gemma3Config(
        text_config=tiny("gemma3_text").config, vision_config=tower, mm_tokens_per_image=4
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "preprocessor_config.json").write_text("{}")
    measured = quantize(model := load(tmp_path / "model"), tmp_path / "out")["measured"]
    found = divergence(log_odds(model), log_odds(load(tmp_path / "out")))
    assert found == pytest.approx(measured["kl"], rel=0.01)
    assert (tmp_path / "out" / "preprocessor_config.json").read_text() == "{}"


def test_the_command_names_a_model_whose_download_was_cut_short(tmp_path):
    tiny().save_pretrained(tmp_path / "model")
    weights = tmp_path / "model" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(SystemExit, match=r"cannot load .*model: .*incomplete"):
        main(["quantize", str(tmp_path / "model"), str(tmp_path / "out"), "--run", "r"])


def test_a_folder_with_files_is_never_written_over(saved, tmp_path):
    before = contents(saved)
    with pytest.raises(calibrant.InvalidError, match="is there already"):
        quantize(tiny(), saved)
    (tmp_path / ".out.calibrant").symlink_to(saved)
    with pytest.raises(calibrant.InvalidError, match="is a link"):
        quantize(tiny(), tmp_path / "out")
    assert contents(saved) == before


def test_a_watcher_quantizes_a_model_with_adapters_from_its_kept_inputs(
    client, saved, tmp_path, capsys
):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(load(saved), config).train()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with calibrant.torch.watch(model, run="r") as watcher:
        for ids in FITTED.split(2):
            model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids).loss.backward()
            optimizer.step()
        measured = watcher.quantize(tmp_path / "out", target="fp8")["measured"]
    held_out = FITTED[7::8]
    found = divergence(log_odds(model.eval(), held_out), log_odds(load(tmp_path / "out"), held_out))
    assert found == pytest.approx(measured["kl"], rel=0.03)
    assert re.search(r"(?s)Rounding: 100%.*On 128 tokens held out: KL", capsys.readouterr().err)
    assert (tmp_path / "out" / "tokenizer.json").exists()


@pytest.mark.parametrize("kind", ["gpt2", "mixtral"])
def test_one_run_answers_any_target_and_budget_without_text(kind, client, tmp_path):
    model, found = tiny(kind), []
    calibrant.llm.calibrate(model, FITTED, run="r", progress=False)
    for i, options in enumerate([{}, {"bits_per_weight": 8.5}, {"target": "fp8"}]):
        assert "measured" not in quantize(model, tmp_path / str(i), None, run="r", **options)
        found.append(divergence(log_odds(model), log_odds(load(tmp_path / str(i)))))
    assert max(found[1:]) < found[0] / 2 < 0.02
    with pytest.raises(calibrant.UnsolvableError, match='run "r" is not of this model'):
        quantize(tiny(kind, seed=1), tmp_path / "other", None, run="r")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(encoding, tmp_path):
    for name, content in ("a.txt", "A café\r\n\r\nB\r"), ("a.jsonl", '{"text": "A café"}\r\n\n"B"'):
        (tmp_path / name).write_bytes(content.encode(encoding))
        assert text.read(tmp_path / name, None) == "A café\n\nB"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café au lait".encode("cp1252"), "not UTF-8 or UTF-16 text, at byte 3"),
        ("a.bin", b"PAR1\x15\x00", "not plain text, as it holds a null"),
        ("a.csv", b'id,text\n1,"a, b"', "not plain text; save its text as .txt"),
        ("a.jsonl", b'"a"\n{"text": "b",}', "is not JSON: .* line 2 column"),
        ("a.json", b'{\n"text": ["a"]}', "line 1: it has neither .* but {'text': 'list'}"),
        ("a.jsonl", b'"a"\n{"prompt": "b"}', 'line 2: it has neither "text" nor "messages"'),
        ("a.json", b'["a", {"prompt": "b"}]', "record 2: it has neither"),
        ("a.txt", b"", "has 0 tokens"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_text(name, content, message, saved, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        main(["quantize", str(saved), str(tmp_path / "out"), "--text", str(tmp_path / name)])


def test_a_json_file_is_read_as_records(tmp_path):
    for content in (
        '[{"text": "A"},\n {"text": "B"}]',
        '{"text": "A"}\n{"text": "B"}',
        '{\n "text": "A",\n "messages": null\n}\n["B"]',
    ):
        (tmp_path / "a.json").write_text(content)
        assert text.read(tmp_path / "a.json", None) == "A\n\nB"


def test_the_command_names_a_folder_that_is_no_model(tmp_path):
    for folder, message in (tmp_path, "no config.json"), (tmp_path / "typo", "there is no folder"):
        with pytest.raises(SystemExit, match=message):
            main(["quantize", str(folder), str(tmp_path / "out"), "--text", "text.txt"])


def test_rows_come_from_all_over_a_long_text():
    rows = text.rows_of("a " * 5000 + "b " * 5000, tokenizer(), 64, 16)
    assert [(len(row), tokenizer().decode(row).split()[0]) for row in rows] == [
        (16, c) for c in "aabb"
    ]


def test_the_command_explains_a_large_file(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    given = "--text text.txt --tokens 1024 --length 64 --dtype float16 --device cpu"
    main(["quantize", "model", "out", *given.split()])
    sizes = {name: p.numel() for name, p in tiny().named_parameters()}
    ends = sizes["model.embed_tokens.weight"] + sizes.get("lm_head.weight", 0)
    out = capsys.readouterr().out
    assert f"stay in float: {ends / sum(sizes.values()):.0%} of the parameters." in out


def test_a_cpu_multiplies_a_float16_models_layers_in_float32(tmp_path, monkeypatch):
    types = set()

    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
            if op.overloadpacket.__name__.endswith("mm"):
                types.add(args[0].dtype)
            return op(*args, **kwargs or {})

    # The caller's modes are set aside there, so this one takes its place.
    monkeypatch.setattr(isolate, "as_exported", lambda _: Seen())
    quantize(tiny(dtype=torch.float16), tmp_path / "out")
    assert types == {torch.float32}


def test_the_manuals_examples_run(client, saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    llama.write_float(tiny(), tokenizer(), "float.gguf")
    for example in (example for example in EXAMPLES if example.page == "llm"):
        code = example.code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "model")
        if example.language == "python":
            exec(code, {"texts": re.findall(".{200}", TEXT), "transformers": transformers})
        for program, *words in (
            shlex.split(line, comments=True)
            for line in code.splitlines()
            if example.language == "sh"
        ):
            if program.startswith("calibrant"):
                main(words)
            elif program == "llama-quantize":
                llama.run("quantize", *words)
    assert "tokens held out: KL divergence" in capsys.readouterr().out
    main(["quantize", "model", "again", "--text", "text.txt", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["measured"]["kl"] < 0.03
