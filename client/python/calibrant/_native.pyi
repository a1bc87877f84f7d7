from collections.abc import Mapping, Sequence
from typing import Any, Self, final

from numpy.typing import ArrayLike, NDArray

version: str

def launcher() -> tuple[int, bool, str | None]:
    """Its ranks, whether they can share an attempt, and a variable that shows several hosts."""

def local_daemon() -> tuple[str, str | None]:
    """Its database, and its address while it runs."""

def reads_statistics(method: str, /) -> bool: ...
def end_runs() -> None: ...

@final
class Summary:
    def __new__(
        cls,
        axis: int | None = None,
        histogram: bool = True,
        block_axis: int | None = None,
        block_size: int = 0,
        moments_axis: int | None = None,
        pair_axes: Sequence[int] | None = None,
    ) -> Self: ...
    def add(
        self,
        array: Any,
        *,
        keep: Any = None,
        whole_shape: Sequence[int] | None = None,
        offset: Sequence[int] | None = None,
    ) -> None: ...
    def add_gain(self, gradient: Any, axis: int | None = None) -> None: ...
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
    def moments(self) -> dict[str, Any] | None: ...
    @property
    def gain(self) -> dict[str, Any] | None: ...
    @property
    def pairs(self) -> Any: ...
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
    def __new__(
        cls,
        address: str,
        timeout_ms: int,
        answer_timeout_ms: int,
        token: str | None,
        token_file: object,
        tls_ca: object,
        tls: str | None,
        /,
    ) -> Self: ...
    def call(self, method: str, params: Mapping[str, Any], /) -> Any: ...

@final
class Run:
    def __new__(
        cls, client: Client, name: str | None, attempt: str | None, rank: int, ranks: int, /
    ) -> Self: ...
    def identity(self) -> tuple[str, int]: ...
    def attempt(self, waits: bool, /) -> str | None: ...
    def put_graph(self, graph: object, target: object, waits: bool, /) -> None: ...
    def is_stored(self) -> bool: ...
    def check(self) -> None: ...
    def finish(self) -> None: ...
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
        moments_axis: int | None,
        pair_axes: Sequence[int] | None,
        /,
    ) -> None: ...
    def add(self, tensor: int, summary: object, step: int | None, /) -> None: ...
    def add_ranges(self, tensors: Any, ranges: Any, step: int | None, /) -> None: ...
    def progress(self) -> tuple[int, int, int]: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...

names: dict[str, list[str]]

def solve(
    graph: Mapping[str, Any] | None,
    summaries: dict[str, Any],
    weights: dict[str, Any],
    options: Mapping[str, Any],
    solution: Mapping[str, Any] | None = None,
    /,
) -> dict[str, Any]: ...
def type_parse(text: str, /) -> object: ...
def type_new(*fields: object) -> object: ...
def type_fields(type_: object, /) -> tuple[Any, ...]: ...
def type_print(type_: object, /) -> str: ...
def type_equal(a: object, b: object, /) -> bool: ...
def type_is_fixed_point(type_: object, /) -> bool: ...
def type_cast(name: str, value: str, type_: object = ..., /) -> str: ...
def storage_bounds(is_signed: bool, bits: int, /) -> tuple[int, int]: ...
def quantize(type_: object, array: Any, rounding: str, /) -> NDArray[Any]: ...
def dequantize(type_: object, array: Any, size: int, /) -> NDArray[Any]: ...

@final
class Inputs:
    def __new__(
        cls,
        channels: int,
        /,
        channel_axis: int = -1,
        *,
        kernel: Sequence[int] | None = None,
        groups: int = 1,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        transposed: bool = False,
        in_scales: ArrayLike | None = None,
        in_shifts: ArrayLike | None = None,
        float_channels: ArrayLike | None = None,
        input_type: Mapping[str, Any] | None = None,
        gram: bool = False,
        max_rows: int = 0,
        block: int = 0,
    ) -> Self: ...
    def add(self, batch: Any, /) -> None: ...
    @property
    def bytes(self) -> int: ...

FISHER_BLOCK: int
SURE_MASK: int

def format_block(format_: str, /) -> int: ...
def factor_new(gram: Any, diagonal: bool, width: int, tokens: float, format_: str, /) -> object: ...
def round_blocks(
    weight: Any,
    n_rows: int,
    width: int,
    format_: str,
    expressed: str,
    global_scale: float,
    factor: object,
    drift: Any,
    chance: Any,
    n_chance_rows: int,
    fisher: Any,
    /,
) -> dict[str, Any]: ...
def weigh_tokens(squares: Any, /) -> None: ...
def apply(
    weight: Any,
    /,
    *,
    out_axis: int | None = None,
    in_axis: int | None = None,
    bias: ArrayLike | None = None,
    groups: int = 1,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    transposed: bool = False,
    in_scales: ArrayLike | None = None,
    in_shifts: ArrayLike | None = None,
    float_channels: ArrayLike | None = None,
    input_type: Mapping[str, Any] | None = None,
    out_scales: ArrayLike | None = None,
    out_shifts: ArrayLike | None = None,
    type: Mapping[str, Any] | None = None,
    expressed: str = "f32",
    least_scale: float = 0,
    accumulator_bits: int = 32,
    float_bias: bool = False,
    bias_type: Mapping[str, Any] | None = None,
    means: ArrayLike | None = None,
    inputs: Inputs | None = None,
    effective: bool = False,
) -> dict[str, Any]: ...
