"""The language models of the benchmark, and their text."""

import functools
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download
from onnx_inputs import passages
from tokenizers import Tokenizer

TOKENS, FIT_ROWS, TEST_ROWS = 256, 32, 16


class Model(NamedTuple):
    repository: str
    dtype: str  # in which every quantizer gets it
    group: int  # the widest group, up to 128, that divides its layers
    splitter: str  # llama.cpp's name for how its tokenizer splits words

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def folder(self) -> Path:
        return _download(self.repository)

    def rows(self) -> tuple[list[list[int]], list[list[int]]]:
        """Token ids to fit to, from the Debian Reference; and to test on, half from its other
        paragraphs and half from Python's manual."""
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))

        def rows_of(*parts: str) -> list[list[int]]:
            ids = tokenizer.encode("\n\n".join(p for s in parts for p in passages(s, 9999))).ids
            return [ids[i : i + TOKENS] for i in range(0, len(ids) - TOKENS + 1, TOKENS)]

        debian, half = rows_of("calibration", "test"), TEST_ROWS // 2
        assert len(debian) >= FIT_ROWS + half
        return debian[:FIT_ROWS], debian[-half:] + rows_of("unseen")[:half]


@functools.cache
def _download(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


MODELS = [
    # Pythia's attention loses too much in bfloat16, and a CPU is slow in float16.
    Model("EleutherAI/pythia-70m", "float32", 128, "olmo"),
    Model("HuggingFaceTB/SmolLM2-135M-Instruct", "bfloat16", 64, "smollm"),
]
