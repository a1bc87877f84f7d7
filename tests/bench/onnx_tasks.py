"""How far a model does its task as the float one does, from 0 to 1.

Each measure takes the float model's outputs, the other's, and their inputs.
"""

import statistics
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx_inputs import TOKENS, Feeds, passages
from onnx_run import Outputs, open_session
from tokenizers import Tokenizer


def same_choice(wanted: Outputs, got: Outputs, _: Feeds) -> float:
    """How often the best class, or the likeliest next token, is the same."""
    pairs = zip(wanted[0], got[0], strict=True)
    return float(np.mean([y.argmax(-1) == z.argmax(-1) for y, z in pairs]))


def embedding_cosine(wanted: Outputs, got: Outputs, feeds: Feeds) -> float:
    """Between the means of the tokens, without padding."""
    cosines = []
    for y, z, feed in zip(wanted[0], got[0], feeds, strict=True):
        real = feed["attention_mask"][0] > 0 if "attention_mask" in feed else slice(None)
        a, b = y[0, real].mean(0), z[0, real].mean(0)
        cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return float(np.mean(cosines))


def same_detections(output: int, threshold: float, wanted: Outputs, got: Outputs, _) -> float:
    """Of the places where either model passes the threshold, the share where both do."""
    a, b = (np.array(outputs[output]) > threshold for outputs in (wanted, got))
    return float(np.sum(a & b) / np.sum(a | b))


def same_reading(wanted: Outputs, got: Outputs, _: Feeds) -> float:
    """The share of characters that match, once CTC's repeats and blanks are dropped."""

    def read(scores: np.ndarray) -> list[int]:
        return [character for character, _ in groupby(scores[0].argmax(-1)) if character]

    pairs = zip(wanted[0], got[0], strict=True)
    return statistics.mean(SequenceMatcher(None, read(y), read(z)).ratio() for y, z in pairs)


def same_transcript(
    repository: str, decoder: Callable[[], Path], wanted: Outputs, got: Outputs, feeds: Feeds
) -> float:
    """How often Whisper's float decoder, led along the spoken text, picks the same next token."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    session, same = open_session(decoder()), []
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    for y, z, text in zip(wanted[0], got[0], passages("test", len(feeds)), strict=True):
        ids = tokenizer.encode(f"{start} {text}", add_special_tokens=False).ids[:TOKENS]
        padded = np.pad(ids, (0, TOKENS - len(ids)))[None]
        a, b = (session.run(None, {"encoded": x, "input_ids": padded})[0] for x in (y, z))
        same.extend((a.argmax(-1) == b.argmax(-1))[0, 3 : len(ids)])
    return float(np.mean(same))
