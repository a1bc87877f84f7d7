"""Token ids, as batches without padding: some to fit to, and some to measure on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from calibrant._masks import ATTENTION_MASK
from calibrant.errors import InvalidError

LEAST_TOKENS = 512
_BATCH_TOKENS = 1024
_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS = 8, 8192
_FORMS = 'arrays of token ids, or dicts with "input_ids"'


def _is_mask(values: Any) -> bool:
    return getattr(values, "ndim", 0) > 0 and bool(((values == 0) | (values == 1)).all())


def _rows_in(batch: Any) -> Iterator[Tensor]:
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else batch
    mask = batch.get(ATTENTION_MASK) if isinstance(batch, Mapping) else None
    if isinstance(ids, list | tuple) and ids and hasattr(ids[0], "__len__"):  # maybe ragged
        if len(ids) > 1 and _is_mask(ids[1]):
            raise InvalidError(
                "the data holds ids and a mask side by side; give dicts with "
                f'"input_ids" and "{ATTENTION_MASK}"'
            )
        for i, row in enumerate(ids):
            yield from _rows_in({"input_ids": row, ATTENTION_MASK: mask and mask[i]})
        return
    try:
        rows = torch.as_tensor(ids).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InvalidError(f"the data holds a {type(ids).__name__}; give {_FORMS}") from None
    if rows.numel() and (rows.is_floating_point() or rows.ndim not in (1, 2)):
        raise InvalidError(f"the data holds {rows.dtype} of {list(rows.shape)}; give {_FORMS}")
    kept = torch.ones_like(rows) if mask is None else torch.as_tensor(mask).cpu()
    if kept.shape != rows.shape:
        raise InvalidError(
            f"a mask has the shape {list(kept.shape)}, and its ids {list(rows.shape)}"
        )
    for row, keep in zip(rows, kept, strict=True) if rows.ndim == 2 else [(rows, kept)]:
        yield row.long()[keep != 0]


def rows_of(data: Any, model: Any) -> list[Tensor]:
    """Without padding or repeats, and no longer than the model takes."""
    is_flat = isinstance(data, list) and data and isinstance(data[0], int)
    is_one = is_flat or isinstance(data, Mapping | str) or hasattr(data, "ndim")
    batches: Iterable[Any] = [data] if is_one else data
    longest = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    n_ids, rows = len(model.get_input_embeddings().weight), dict[bytes, Tensor]()
    for row in (row for batch in batches for row in _rows_in(batch) if len(row) > 1):
        if len(wrong := row[(row < 0) | (row >= n_ids)]):
            raise InvalidError(
                f"the data has the token id {int(wrong[0])}, and the model's go from 0 to "
                f"{n_ids - 1}; use the model's own tokenizer"
            )
        rows |= {piece.numpy().tobytes(): piece for piece in torch.split(row, longest or len(row))}
    return list(rows.values())


def count(rows: Iterable[Tensor]) -> int:
    return sum(row.numel() for row in rows)


def require_enough(rows: list[Tensor]) -> None:
    if (n := count(rows)) < LEAST_TOKENS:
        raise InvalidError(
            f"the text has {n} tokens, not counting rows that repeat; give at least "
            f"{LEAST_TOKENS}, and better 50,000"
        )


def hold_out(rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The rows to fit to, and others from all over the text."""
    if len(rows) < _HELD_OUT_SHARE:
        cuts = [(row, len(row) - len(row) // _HELD_OUT_SHARE) for row in rows]
        return [row[:i] for row, i in cuts], [row[i:] for row, i in cuts if i < len(row)]
    step = min(len(rows), max(_HELD_OUT_SHARE, count(rows) // _MOST_HELD_OUT_TOKENS))
    return [row for i, row in enumerate(rows, 1) if i % step], rows[step - 1 :: step]


def without(rows: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    known = {row.numpy().tobytes() for row in others}
    return [row for row in rows if row.numpy().tobytes() not in known]


def stacked(rows: list[Tensor]) -> list[Tensor]:
    by_length = defaultdict(list)
    for row in rows:
        by_length[len(row)].append(row)
    return [
        batch
        for length, alike in by_length.items()
        for batch in torch.split(torch.stack(alike), max(1, _BATCH_TOKENS // length))
    ]
