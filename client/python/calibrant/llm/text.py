"""A user's file of text, as rows of token ids."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from calibrant.errors import InvalidError
from calibrant.watching.failures import first_line

# More than a token has in any usual text.
_CHARACTERS = 8
_NOT_BLANK = re.compile(r"\S")
# Data sets come in these too. A table would pass for text, with its ids, quotes and commas.
_OTHER_FORMS = ".csv", ".tsv", ".parquet", ".arrow", ".gz", ".zst", ".zip", ".pdf", ".docx"


def load_tokenizer(model: str) -> Any:
    """Of a model's name or folder."""
    from transformers import AutoTokenizer

    remedy = "save one in its folder, or give tokenizer="
    if not model:
        raise InvalidError("the model comes from no folder, so give tokenizer=, or False for none")
    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except (ValueError, TypeError) as error:
        cause = first_line(error)
        raise InvalidError(f"{model} has no tokenizer that loads; {remedy}: {cause}") from None
    # Without its files a tokenizer may load all the same, knowing only its special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise InvalidError(f"{model} has no tokenizer; {remedy}")
    return tokenizer


def _decoded(path: Path) -> str:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InvalidError(
            f"{path} is not UTF-8 or UTF-16 text, at byte {error.start}; save it as UTF-8"
        ) from None
    if "\0" in text:
        raise InvalidError(f"{path} is not plain text, as it holds a null character")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _document(record: Any, tokenizer: Any) -> str:
    if isinstance(record, dict) and record.get("messages"):
        return str(tokenizer.apply_chat_template(record["messages"], tokenize=False))
    if isinstance(text := record.get("text") if isinstance(record, dict) else record, str):
        return text
    kinds = isinstance(record, dict) and {key: type(x).__name__ for key, x in record.items()}
    raise ValueError(f'it has neither "text" nor "messages", but {kinds or repr(record)[:40]}')


def _records(text: str) -> Iterator[tuple[str, Any]]:
    """Each with its place. They follow one another or stand in a list, whatever the suffix says."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", end, found.start())
        value, end = decoder.raw_decode(text, found.start())
        if isinstance(value, list):
            yield from ((f"line {line}, record {i}", each) for i, each in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", found.start(), end)


def read(path: Path, tokenizer: Any) -> str:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMS:
        raise InvalidError(f"{path} is not plain text; save its text as .txt, or as .jsonl records")
    text = _decoded(path)
    if suffix not in (".json", ".jsonl", ".ndjson"):
        return text.strip()
    documents, place = [], ""
    try:
        for place, record in _records(text):  # noqa: B007
            documents.append(_document(record, tokenizer))
    except json.JSONDecodeError as error:
        raise InvalidError(f"{path} is not JSON: {error}") from None
    except (ValueError, TypeError) as error:
        raise InvalidError(f"{path}, {place}: {error}") from None
    return "\n\n".join(documents)


def rows_of(text: str, tokenizer: Any, n_tokens: int, length: int) -> list[list[int]]:
    """About `n_tokens` from all over the text. Each row starts as the tokenizer starts a text."""

    def encode(piece: str) -> list[int]:
        return list(tokenizer(piece, add_special_tokens=False, verbose=False)["input_ids"])

    length = min(length, n_tokens)
    start = [i for i in tokenizer("a")["input_ids"][:1] if i == tokenizer.bos_token_id]
    n_rows, length = -(-n_tokens // length), length - len(start)
    if (stride := len(text) // n_rows) > (span := length * _CHARACTERS):
        return [
            start + encode(text[i : i + span])[:length] for i in range(0, n_rows * stride, stride)
        ]
    ids = encode(text)
    stride = max(length, len(ids) // n_rows)
    return [start + ids[i : i + length] for i in range(0, len(ids), stride)][:n_rows]
