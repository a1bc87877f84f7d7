from collections.abc import Mapping, Sequence
from typing import Any, Self, final

version: str

@final
class Summary:
    def __new__(
        cls,
        axis: int | None = None,
        histogram: bool = True,
        block_axis: int | None = None,
        block_size: int = 0,
    ) -> Self: ...
    def add(
        self,
        array: Any,
        *,
        keep: Any = None,
        whole_shape: Sequence[int] | None = None,
        offset: Sequence[int] | None = None,
    ) -> None: ...
    def merge(self, other: Summary | Sequence[float] | Mapping[str, Any], /) -> None: ...
    def to_dict(self) -> dict[str, Any]: ...
    @classmethod
    def from_dict(cls, summary: Mapping[str, Any], /) -> Self: ...
    @property
    def min(self) -> float | None: ...
    @property
    def max(self) -> float | None: ...
    @property
    def slices(self) -> list[tuple[float, float]]: ...
    @property
    def batches(self) -> int: ...
    @property
    def count(self) -> int: ...
    @property
    def nan(self) -> int: ...
    @property
    def pos_inf(self) -> int: ...
    @property
    def neg_inf(self) -> int: ...

@final
class Client:
    def __new__(cls, address: str, timeout_ms: int, answer_timeout_ms: int, /) -> Self: ...
    def call(self, method: str, params: Mapping[str, Any], /) -> Any: ...

@final
class Run:
    def __new__(
        cls, client: Client, name: str, attempt: str | None, rank: int, ranks: int, /
    ) -> Self: ...
    def tensor(self, name: str, weight: bool, /) -> int: ...
    def observe(
        self,
        tensor: int,
        array: Any,
        step: int | None,
        axis: int | None,
        histogram: bool,
        block_axis: int | None,
        block_size: int,
        keep: Any,
        whole_shape: Sequence[int] | None,
        offset: Sequence[int] | None,
        /,
    ) -> None: ...
    def add(self, tensor: int, summary: object, step: int | None, /) -> None: ...
    def progress(self) -> tuple[int, int, int]: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...

def solve(
    graph: Mapping[str, Any] | None,
    summaries: dict[str, Any],
    weights: dict[str, Any],
    options: Mapping[str, Any],
    /,
) -> dict[str, Any]: ...
