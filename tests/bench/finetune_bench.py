"""Three short fine-tuning jobs: the model from each one's run, beside one calibrated afterwards."""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import lightning
import onnxruntime
import peft
import torch
import transformers
from measure import BUILD, ROOT
from wire import Daemon

sys.path.insert(0, str(BUILD / "python"))
sys.path.insert(0, str(ROOT / "client" / "python" / "examples"))

import calibrant.onnx
import calibrant.torch
import fashion_ddp

TEXT = Path("/usr/share/debian-reference/debian-reference.en.txt.gz")
STEPS, BATCH, CALIBRATION, TEST = 40, 8, 32, 16


def passages(tokenizer) -> list[dict]:
    """Lines of two manuals, shuffled, with the manual as the label."""
    manuals = gzip.decompress(TEXT.read_bytes()).decode(), "\n".join(topics.values())
    rows = [
        {**tokenizer(" ".join(line.split()), truncation=True, max_length=24), "label": label}
        for label, manual in enumerate(manuals)
        for line in [line for line in manual.splitlines() if len(line.split()) > 7][:1000]
    ]
    return [rows[i] for i in torch.randperm(len(rows))]


def with_trainer(folder: Path, model, rows, collate, rate: float):
    arguments = transformers.TrainingArguments(
        str(folder / type(model).__name__),
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=rate,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    callback, n = calibrant.torch.TrainerCallback(), (CALIBRATION + TEST) * BATCH
    trainer = transformers.Trainer(model, arguments, collate, rows[n:], callbacks=[callback])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    batches = (collate(rows[i : i + BATCH]) for i in range(0, n, BATCH))
    return callback.watcher, [{key: x.numpy() for key, x in batch.items()} for batch in batches]


def distilbert(folder: Path):
    name = "distilbert/distilbert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    collate = transformers.DataCollatorWithPadding(tokenizer)
    return with_trainer(folder, model, passages(tokenizer), collate, 5e-5)


def lora(folder: Path):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    rows = [{"input_ids": row["input_ids"]} for row in passages(tokenizer)]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    watcher, feeds = with_trainer(folder, model, rows, collate, 1e-3)
    model.merge_and_unload()
    return watcher, feeds


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = fashion_ddp.network()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-3)


def cnn(_: Path):
    data = torch.utils.data.TensorDataset(*fashion_ddp.read(fashion_ddp.DATA, "train"))
    callback = calibrant.torch.LightningCallback()
    lightning.Trainer(
        accelerator="cpu",
        max_steps=600,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Classifier(), torch.utils.data.DataLoader(data, 64, shuffle=True))
    parts = fashion_ddp.read(fashion_ddp.DATA, "t10k")[0].split(64)[: CALIBRATION + TEST]
    return callback.watcher, [{"input": part.numpy()} for part in parts]


def logits_of(path: Path, feeds: list[dict]) -> Iterator[torch.Tensor]:
    """A language model's are centred, and without those of the padding."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for feed in feeds:
        logits = session.run(None, {v.name: feed[v.name] for v in session.get_inputs()})[0]
        if logits.ndim == 3:
            logits = (logits - logits.mean(-1, keepdims=True))[feed["attention_mask"] != 0]
        yield torch.from_numpy(logits)


def snr_db(exact: list[torch.Tensor], found: Iterator[torch.Tensor]) -> float:
    pairs = zip(exact, found, strict=True)
    sums = sum(torch.stack((a.square().sum(), (a - b).square().sum())) for a, b in pairs)
    return 10 * (sums[0] / sums[1]).log10().item()


def measure(folder: Path, job) -> Iterator[str]:
    torch.manual_seed(0)
    watcher, feeds = job(folder)
    data, tests = feeds[:CALIBRATION], feeds[CALIBRATION:]
    model, small = folder / "float.onnx", folder / "int8.onnx"
    quantize = partial(calibrant.onnx.quantize, model, small, report=False)
    with watcher:
        watcher.export(model)
        exact = list(logits_of(model, tests))
        for make in (
            lambda: watcher.quantize(small, report=False),
            lambda: quantize(data),
            lambda: quantize(run=watcher.name),
            # A run holds no inputs to round the weights with.
            lambda: quantize(data, rounding="balanced"),
        ):
            share = make()["predicted"]["integer_share"]
            yield f"{snr_db(exact, logits_of(small, tests)):.1f} dB, {share:.0%}"


def main() -> None:
    jobs = {job.__name__: job for job in (distilbert, lora, cnn)}
    print("\nOutput signal-to-noise ratio, and the share of multiplications in integers\n")
    print("| Job | watcher.quantize | Afterwards | The run alone | Afterwards, balanced |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(BUILD / "bin" / "calibrantd", Path(folder) / "db")
        os.environ["CALIBRANT_ADDR"] = daemon.start(stderr=subprocess.DEVNULL).address
        try:
            for name in sys.argv[1:] or jobs:
                print(f"| {name} | {' | '.join(measure(Path(folder), jobs[name]))} |", flush=True)
        finally:
            daemon.stop()


if __name__ == "__main__":
    main()
