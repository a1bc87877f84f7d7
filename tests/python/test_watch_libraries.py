"""Jobs that are written with Transformers, PEFT, accelerate and Lightning."""

import accelerate
import calibrant
import lightning
import numpy as np
import onnx
import peft
import pytest
import torch
import transformers
from calibrant.onnx import quantize
from calibrant.torch import LightningCallback, TrainerCallback, watch
from models import Net, run_onnx, snr_db
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")

SMALL = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, daemon):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def encoder():
    config = transformers.DistilBertConfig(
        vocab_size=64, dim=64, hidden_dim=128, n_layers=1, n_heads=2, num_labels=16
    )
    return transformers.DistilBertForSequenceClassification(config)


def decoder():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, num_attention_heads=2))


def tokens(n=8, length=None):
    """As a tokenizer gives them, padded with 0 to the longest."""
    length = length or int(torch.randint(6, 14, ()))
    mask = (torch.arange(length) < torch.randint(3, length + 1, (n, 1))).long()
    ids = torch.randint(1, 64, mask.shape) * mask
    return transformers.BatchEncoding({"input_ids": ids, "attention_mask": mask})


def fit(model, n_steps, forward=None):
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.003)
    model.train()
    for _ in range(n_steps):
        batch = tokens()
        is_causal = hasattr(model, "lm_head")
        labels = batch["input_ids"] if is_causal else batch["input_ids"][:, 0] % 16
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()


def quality(model, path):
    batch = tokens(32, 17)
    exact, found = model.eval()(**batch).logits.detach().float().numpy(), run_onnx(path, **batch)
    real = batch["attention_mask"].bool().numpy() if exact.ndim == 3 else ...
    return snr_db(exact[real], found[real])


def adapted(model, *layers):
    return peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=32, target_modules=layers))


def test_a_causal_model_in_bfloat16_with_adapters_that_are_merged():
    model = adapted(decoder().bfloat16(), "q_proj", "up_proj")
    with watch(model, tokens(1), run="r") as watcher:
        fit(model, 20)
        merged = model.merge_and_unload()
        watcher.export("float.onnx")
    assert merged.config.use_cache and merged.dtype == torch.bfloat16
    solution = quantize("float.onnx", "int8.onnx", run="r")
    assert not any("lora" in name for name in solution["tensors"])
    assert solution["predicted"]["integer_share"] > 0.5
    assert quality(merged.float(), "float.onnx") > 100
    assert quality(merged, "int8.onnx") > 25


def test_adapters_that_are_added_after_watch_and_a_tokenizers_extra_key():
    model, example = encoder(), tokens(1)
    example["token_type_ids"] = torch.zeros_like(example["input_ids"])
    with watch(model, example) as watcher:
        model = adapted(model, "q_lin", "lin1")
        fit(model, 20)
        solution = watcher.quantize("int8.onnx")
    batch = tokens(32, 17)
    found = run_onnx("int8.onnx", **batch, token_type_ids=batch["input_ids"])
    assert snr_db(model.eval()(**batch).logits.detach().numpy(), found) > 25
    assert solution["measured"]["snr_db"] > 25


def test_a_model_that_accelerate_has_prepared():
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    model = accelerator.prepare(Net())
    with watch(model, Net.batch()) as watcher:
        for _ in range(8):
            model(*Net.batch())
        watcher.quantize("int8.onnx")
    assert accelerator.unwrap_model(model, keep_fp32_wrapper=False).snr_db("int8.onnx") > 30


def test_the_trainer_gives_the_example_the_name_the_steps_and_the_checkpoints(client):
    def collate(rows):
        batch = tokens(len(rows))
        return {**batch, "labels": batch["input_ids"][:, 0] % 16}

    def job(n_steps, resume):
        arguments = transformers.TrainingArguments(
            "out/tuned",
            max_steps=n_steps,
            gradient_accumulation_steps=3,
            learning_rate=0.003,
            save_steps=15,
            eval_strategy="steps",
            eval_steps=10,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        model, callback, rows = encoder(), TrainerCallback(), [{}] * 240
        # No output depends on the padding, whose values would swamp the ranges.
        model.distilbert.embeddings.word_embeddings.weight.data[0] = 1000
        trainer = transformers.Trainer(
            model, arguments, collate, rows, rows[:8], callbacks=[callback]
        )
        trainer.train(resume)
        return model, callback.watcher

    model, watcher = job(20, None)
    assert (watcher.name, watcher.step) == ("tuned", 20)
    watcher.close()
    model, watcher = job(30, "out/tuned/checkpoint-15")
    with watcher:
        watcher.quantize("int8.onnx")
    assert quality(model, "int8.onnx") > 25
    run = client.run("tuned")
    assert run.stats()["steps"] == [1, 30] and run.attempts()[0]["resumes"]
    assert run.stats()["tensors"]["embedding"]["max"] < 1


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(batch).square().mean()

    def validation_step(self, batch):
        self.net(1000 * batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class WithForward(Module):
    def forward(self, x):
        return self.net(x)


@pytest.mark.parametrize(
    ("kind", "by_callback"), [(Module, True), (WithForward, False), (Module, False)]
)
def test_a_lightning_module_that_calls_its_net(client, kind, by_callback):
    module, callback = kind(), LightningCallback()
    if not by_callback:
        watcher = watch(module, Net.batch() if kind is WithForward else None, run="Module")
    data = torch.utils.data.DataLoader(Net.batch(40 * 32)[0], 32)
    lightning.Trainer(
        max_epochs=1,
        accumulate_grad_batches=2,
        callbacks=[callback] * by_callback,
        limit_val_batches=2 * by_callback,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, data, data)
    with callback.watcher if by_callback else watcher as watcher:
        if by_callback:
            assert watcher.step == 20
        if by_callback or kind is WithForward:
            watcher.quantize("int8.onnx")
        else:
            torch.onnx.export(module.net, Net.batch(256), "float.onnx", verbose=False)
            quantize("float.onnx", "int8.onnx", run="Module")
    assert watcher.name == "Module"
    assert module.net.snr_db("int8.onnx") > 30


class Cached(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        logits = self.model(input_ids, past_key_values=cache, use_cache=True).logits
        return logits, cache.layers[0].keys, cache.layers[0].values


def test_a_run_serves_a_decoder_with_a_cache():
    with watch(model := decoder(), tokens(), run="r"):
        fit(model, 12)
    ids = torch.randint(1, 64, (32, 9))
    past = model.eval()(ids[:, :-1]).past_key_values.layers[0]
    inputs = {"input_ids": ids[:, -1:], "keys": past.keys.detach(), "values": past.values.detach()}
    torch.onnx.export(Cached(model).eval(), (), "cached.onnx", kwargs=inputs, verbose=False)
    solution = quantize("cached.onnx", "int8.onnx", run="r")
    assert solution["predicted"]["integer_share"] > 0.5
    assert snr_db(run_onnx("cached.onnx", **inputs), run_onnx("int8.onnx", **inputs)) > 25


def test_a_run_serves_the_halves_of_an_encoder_decoder():
    config = transformers.T5Config(
        vocab_size=64, d_model=64, d_kv=32, d_ff=128, num_layers=1, num_heads=2
    )
    model = transformers.T5Model(config).eval()

    def batch():
        return {
            "input_ids": torch.randint(64, (16, 9)),
            "decoder_input_ids": torch.randint(64, (16, 7)),
        }

    with watch(model, batch(), run="r"), torch.no_grad():
        for _ in range(8):
            model(**batch())
    source, target = batch().values()
    memory = model.encoder(source).last_hidden_state.detach()
    halves = {
        model.encoder: {"input_ids": source},
        model.decoder: {"input_ids": target, "encoder_hidden_states": memory, "use_cache": False},
    }
    for half, inputs in halves.items():
        with torch.no_grad():
            torch.onnx.export(half, (), "half.onnx", kwargs=inputs, verbose=False)
        assert quantize("half.onnx", "int8.onnx", run="r")["predicted"]["integer_share"] > 0.5
        assert snr_db(run_onnx("half.onnx", **inputs), run_onnx("int8.onnx", **inputs)) > 25


def test_a_run_by_module_serves_an_export_afterwards():
    with watch(model := encoder(), run="r"):
        fit(model, 12)
    torch.onnx.export(model.eval(), (), "float.onnx", kwargs={**tokens(32, 17)}, verbose=False)
    assert quantize("float.onnx", "int8.onnx", run="r")["predicted"]["integer_share"] > 0.5
    assert quality(model, "int8.onnx") > 25
    model.distilbert.embeddings.word_embeddings.weight.data[0] = 1000
    torch.onnx.export(model, (), "float.onnx", kwargs={**tokens(32, 17)}, verbose=False)
    summaries = calibrant.onnx.calibrate("float.onnx", [{**tokens(32, 17)}])
    assert np.abs(summaries["embedding"].max) < 1


def train_with_callback(module, batches):
    lightning.Trainer(
        max_epochs=1,
        callbacks=[callback := LightningCallback()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, torch.utils.data.DataLoader(batches, None))
    return callback.watcher


class Headed(Module):
    """Nearly all its weights are in the body."""

    def __init__(self, between=lambda x: x):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 32), nn.GroupNorm(4, 32), nn.ReLU())
        self.head, self.between = nn.Linear(32, 2), between

    def training_step(self, batch):
        return self.head(self.between(self.net(batch))).square().mean()


class HeadedWithForward(Headed):
    def forward(self, x):
        return self.head(self.between(self.net(x)))


@pytest.mark.parametrize("case", ["chained", "a frozen body", "joined by forward()"])
def test_a_head_that_the_step_calls_apart_is_in_the_model(case):
    module = HeadedWithForward(torch.sqrt) if "forward" in case else Headed()
    module.net.requires_grad_("frozen" not in case)
    with train_with_callback(module, torch.randn(10, 32, 64)) as watcher:
        watcher.quantize("int8.onnx")
        assert watcher.step == 10
    exact = module.head(module.between(module.net(x := torch.randn(64, 64))))
    assert snr_db(exact.detach().numpy(), run_onnx("int8.onnx", x=x, input=x)) > 20


def test_a_head_that_nothing_joins_to_its_body_is_told_of():
    with pytest.warns(calibrant.torch.WatchWarning, match="only net is watched .* not head"):
        train_with_callback(Headed(torch.tanh), torch.randn(2, 32, 64)).close()


class Labelled(Module):
    def __init__(self):
        super().__init__()
        self.net, self.table = nn.Linear(8, 4), nn.Embedding(4, 4)

    def training_step(self, batch):
        return self(batch, batch[:, :4].argmax(1))[0].mean()


class Optional(Labelled):
    def forward(self, x, targets=None):
        logits = self.net(x)
        return logits if targets is None else (nn.functional.cross_entropy(logits, targets), logits)


class Required(Labelled):
    def forward(self, x, labels):
        return nn.functional.cross_entropy(logits := self.net(x), labels), logits


class Conditioned(Labelled):
    def forward(self, x, class_labels=None):
        return self.net(x) + (0 if class_labels is None else self.table(class_labels))


@pytest.mark.parametrize(
    ("kind", "inputs"),
    [(Optional, ["x"]), (Required, ["x", "labels"]), (Conditioned, ["x", "class_labels"])],
)
def test_labels_are_an_input_only_if_a_prediction_needs_them(kind, inputs):
    with train_with_callback(kind(), torch.randn(3, 16, 8)) as watcher:
        watcher.export("float.onnx")
    assert [value.name for value in onnx.load("float.onnx").graph.input] == inputs


def test_an_encoder_decoder_that_is_given_only_labels_takes_decoder_inputs():
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_mel_bins": 8}
    config = transformers.WhisperConfig(
        **sizes,
        **dict.fromkeys(("encoder_layers", "decoder_layers", "decoder_start_token_id"), 1),
        **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        vocab_size=64,
        max_source_positions=10,
    )

    def collate(rows):
        ids = tokens(len(rows))["input_ids"]
        return {"input_features": torch.randn(len(rows), 8, 20), "labels": ids.where(ids > 0, -100)}

    model, callback = transformers.WhisperForConditionalGeneration(config), TrainerCallback()
    arguments = transformers.TrainingArguments(
        "out", max_steps=10, save_strategy="no", use_cpu=True, report_to=[], disable_tqdm=True
    )
    transformers.Trainer(model, arguments, collate, [{}] * 80, callbacks=[callback]).train()
    with callback.watcher as watcher:
        assert "logits" in watcher.quantize("int8.onnx")["measured"]["outputs"]
    inputs = {"input_features": torch.randn(3, 8, 20), "decoder_input_ids": tokens(3).input_ids}
    exact = model.eval()(**inputs).logits.detach().numpy()
    assert snr_db(exact, run_onnx("int8.onnx", **inputs)) > 25


def test_a_mixture_of_experts_of_which_one_gets_no_token():
    config = transformers.MixtralConfig(
        **SMALL, num_attention_heads=2, num_key_value_heads=2, num_local_experts=3
    )
    model = transformers.MixtralForCausalLM(config)
    # Every token has a large first channel, which the last expert's router counts against it.
    model.model.embed_tokens.weight.data[:, 0] = 0.3
    model.model.layers[0].mlp.gate.weight.data[2, 0] = -3
    with watch(model, tokens()) as watcher:
        fit(model, 8)
        watcher.export("float.onnx")
        solution = watcher.quantize("int8.onnx")
    assert quality(model, "float.onnx") > 100
    assert quality(model, "int8.onnx") > 25
    assert any("no value reached" in t.get("reason", "") for t in solution["tensors"].values())
    assert solution["predicted"]["integer_share"] > 0.5
