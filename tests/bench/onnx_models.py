"""The pretrained models, and how to feed and judge each. Files are made once, in the cache."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx_tasks as tasks
import quantizers
from onnx_exports import export, write_packaged, write_published, write_wake_word
from onnx_inputs import Feeds, captions, photographs, tokens
from onnx_run import Outputs, snr_db
from onnx_sounds import spoken_passages, tunes, wake_words
from onnx_timm import write_efficientnet, write_mobilenet, write_resnet

CACHE = quantizers.CACHE / "models"


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_suffix(f".{os.getpid()}{path.suffix}"))
        draft.rename(path)
    return path


class Task(NamedTuple):
    name: str
    agreement: Callable[[Outputs, Outputs, Feeds], float]


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # a repository on the Hugging Face hub, or a requirement for pip
    write: Callable[[str, Path], None]
    make_feeds: Callable[[str, int], Feeds]
    task: Task
    transformer: bool = False
    inputs: int = 32  # for calibration, and as many for a test
    held_out: bool = False  # No choice in calibrant may rest on such a model's figures.

    def path(self) -> Path:
        return cached(f"{self.name}.onnx", partial(self.write, self.source))

    def feeds(self, part: str) -> Feeds:
        def write(path: Path) -> None:
            path.write_bytes(pickle.dumps(self.make_feeds(part, self.inputs)))

        return pickle.loads(cached(f"{self.name}.{part}.pkl", write).read_bytes())

    def snr_db(self, wanted: Outputs, got: Outputs) -> float:
        return snr_db(wanted, got, centred=self.task is NEXT_TOKEN)


MINILM, DISTILBERT = "Xenova/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
WHISPER, RAPIDOCR = "openai/whisper-tiny", "rapidocr-onnxruntime==1.4.4"

imagenet = partial(photographs, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
write_classifier = partial(
    export, "AutoModelForImageClassification", ["pixel_values"], lambda model, x: model(x)
)
write_language_model = partial(
    export, "AutoModelForCausalLM", ["input_ids"], lambda model, x: model(x, use_cache=False)
)
write_whisper_decoder = partial(
    export,
    "WhisperForConditionalGeneration",
    ["encoded", "input_ids"],
    lambda model, x, ids: model(encoder_outputs=(x,), decoder_input_ids=ids, use_cache=False),
    WHISPER,
)
whisper_decoder = partial(cached, "whisper_decoder.onnx", write_whisper_decoder)

TOP_1 = Task("top-1", tasks.same_choice)
NEXT_TOKEN = Task("next token", tasks.same_choice)
COSINE = Task("cosine", tasks.embedding_cosine)

MODELS = {
    model.name: model
    for model in (
        Model("resnet18", "timm/resnet18.a1_in1k", write_resnet, imagenet, TOP_1),
        Model(
            "mobilenetv3", "timm/mobilenetv3_small_100.lamb_in1k", write_mobilenet, imagenet, TOP_1
        ),
        Model(
            "minilm",
            MINILM,
            write_published,
            partial(tokens, MINILM, True),
            COSINE,
            transformer=True,
        ),
        Model(
            "wakeword",
            "openwakeword==0.4.0",
            write_wake_word,
            wake_words,
            Task("detections", partial(tasks.same_detections, 0, 0.5)),
            inputs=64,
        ),
        Model(
            "whisper",
            WHISPER,
            partial(export, "WhisperModel", ["input_features"], lambda model, x: model.encoder(x)),
            partial(spoken_passages, WHISPER),
            Task("transcript", partial(tasks.same_transcript, WHISPER, whisper_decoder)),
            transformer=True,
            inputs=8,
        ),
        Model(
            "gpt2",
            GPT2,
            write_language_model,
            partial(tokens, GPT2, False),
            NEXT_TOKEN,
            transformer=True,
        ),
        Model(
            "vit",
            "google/vit-base-patch16-224",
            write_classifier,
            partial(photographs, 0.5, 0.5),
            TOP_1,
            transformer=True,
            inputs=16,
        ),
        Model(
            "distilgpt2",
            DISTILGPT2,
            write_language_model,
            partial(tokens, DISTILGPT2, False),
            NEXT_TOKEN,
            transformer=True,
        ),
        Model("resnet50", "microsoft/resnet-50", write_classifier, imagenet, TOP_1),
        Model(
            "dinov2",
            "facebook/dinov2-small",
            partial(export, "AutoModel", ["pixel_values"], lambda model, x: model(x)),
            imagenet,
            COSINE,
            transformer=True,
            inputs=16,
        ),
        Model(
            "efficientnet",
            "timm/efficientnet_b0.ra_in1k",
            write_efficientnet,
            imagenet,
            TOP_1,
            held_out=True,
        ),
        Model(
            "text_detector",
            RAPIDOCR,
            partial(write_packaged, "ch_PP-OCRv4_det_infer.onnx"),
            partial(captions, (256, 256), 6),
            Task("detections", partial(tasks.same_detections, 0, 0.3)),
            held_out=True,
        ),
        Model(
            "text_reader",
            RAPIDOCR,
            partial(write_packaged, "ch_PP-OCRv4_rec_infer.onnx"),
            partial(captions, (320, 48), 1),
            Task("transcript", tasks.same_reading),
            held_out=True,
        ),
        Model(
            "basic_pitch",
            "basic-pitch==0.4.0",
            partial(write_packaged, "nmp.onnx"),
            tunes,
            Task("notes", partial(tasks.same_detections, 1, 0.3)),
            inputs=16,
            held_out=True,
        ),
        Model(
            "distilbert",
            DISTILBERT,
            partial(export, "AutoModel", ["input_ids"], lambda model, x: model(x)),
            partial(tokens, DISTILBERT, False),
            COSINE,
            transformer=True,
            held_out=True,
        ),
    )
}
OPEN_MODELS = [name for name, model in MODELS.items() if not model.held_out]
