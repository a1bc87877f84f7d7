"""The types of MLIR's `quant` dialect, under the names of its Python binding.

Other MLIR types, such as `f32`, `i8` and `tensor<?x3xf32>`, are given and returned as text.
"""

import operator
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from calibrant import _native

ValueType: TypeAlias = "str | QuantizedType"
Rounding: TypeAlias = Literal["even", "away", "trunc"]

_BLOCK = np.dtype([("axis", np.int32), ("size", np.int64)], align=True)


class _Fields(NamedTuple):
    """`struct cal_type`."""

    kind: int
    expressed: str
    bits: int = 0
    is_signed: bool = False
    storage_min: int = 0
    storage_max: int = 0
    scales: bytes = b""
    zero_points: bytes = b""
    axis: int = 0
    shape: bytes = b""
    blocks: bytes = b""
    min: float = 0
    max: float = 0
    real: str = ""
    table: bytes = b""


def _integers(values: ArrayLike) -> bytes:
    array = np.asarray(values)
    if array.size and (array.dtype.kind not in "iu" or int(array.max()) >= 2**63):
        raise TypeError(f"zero points must be integers that fit int64, and these are {array.dtype}")
    return array.astype(np.int64).tobytes()


def _pairs(scales: ArrayLike, zero_points: ArrayLike) -> dict[str, Any]:
    return {
        "scales": np.asarray(scales, np.float64).tobytes(),
        "zero_points": _integers(zero_points),
    }


def _cast(name: str, candidate: ValueType, *type_: object) -> ValueType:
    text = _native.type_cast(name, str(candidate), *type_)
    return QuantizedType(text) if text.startswith("!") else text


class QuantizedType:
    """`QuantizedType(text)` parses any of the five kinds. Types are immutable values."""

    FLAG_SIGNED: ClassVar[int] = 1

    _handle: object
    _fields: _Fields

    def __new__(cls, text: ValueType) -> Self:
        return cls._wrap(_native.type_parse(str(text)))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text)

    @classmethod
    def _wrap(cls, handle: object) -> Self:
        fields = _Fields(*_native.type_fields(handle))
        self = object.__new__(_KINDS[fields.kind])
        if not isinstance(self, cls):
            raise ValueError(f"expected a {cls.__name__}, found a {type(self).__name__}")
        self._handle, self._fields = handle, fields
        return self

    @classmethod
    def _get(
        cls, flags: int, storage: str, expressed: str | None, low: int, high: int, **rest: Any
    ) -> Self:
        if storage.startswith(("f8", "f4", "!")):
            found = QuantizedType(f"!quant.any<{storage}>")._fields
            rest |= {"real": found.real, "table": found.table}
            storage = f"{'si' if found.is_signed else 'ui'}{found.bits}"
        if not (width := re.fullmatch(r"(?:[su]?i|u)([0-9]{1,9})", storage)):
            raise ValueError(f"the storage type is {storage!r}; use an integer such as 'i8'")
        if flags not in (0, cls.FLAG_SIGNED):
            raise ValueError(f"flags is {flags!r}; use 0 or QuantizedType.FLAG_SIGNED")
        signed = flags == cls.FLAG_SIGNED
        if storage.startswith("u" if signed else "s"):
            raise ValueError(
                f"the storage type is {storage!r}, but flags is {flags}, "
                f"which means {'signed' if signed else 'unsigned'}"
            )
        fields = _Fields(
            _KINDS.index(cls), expressed or "", int(width[1]), signed, low, high, **rest
        )
        return cls._wrap(_native.type_new(*fields))

    def __str__(self) -> str:
        return _native.type_print(self._handle)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantizedType) and _native.type_equal(self._handle, other._handle)

    def __hash__(self) -> int:
        return hash(self._fields._replace(scales=b"", blocks=b"", table=b"", min=0, max=0))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, tuple(self._fields)

    @staticmethod
    def default_minimum_for_integer(is_signed: bool, integral_width: int) -> int:
        return _native.storage_bounds(is_signed, integral_width)[0]

    @staticmethod
    def default_maximum_for_integer(is_signed: bool, integral_width: int) -> int:
        return _native.storage_bounds(is_signed, integral_width)[1]

    @property
    def flags(self) -> int:
        return self.FLAG_SIGNED if self.is_signed else 0

    @property
    def is_signed(self) -> bool:
        return self._fields.is_signed

    @property
    def storage_type(self) -> str | None:
        """Signless, as in MLIR: `i8` for u8 too. A calibrated type has none."""
        if self._fields.table:
            return str(re.findall(r"!quant.quantile<[^<>]*(?:<[^>]*>)?>", str(self))[0])
        if self._fields.real:
            return self._fields.real
        return f"i{self._fields.bits}" if self._fields.bits else None

    @property
    def table(self) -> list[float]:
        """What each index stands for, from the least; empty unless the storage is a table."""
        return list(np.frombuffer(self._fields.table, np.float64).tolist())

    @property
    def storage_type_min(self) -> int:
        return self._fields.storage_min

    @property
    def storage_type_max(self) -> int:
        return self._fields.storage_max

    @property
    def storage_type_integral_width(self) -> int:
        return self._fields.bits

    @property
    def expressed_type(self) -> str | None:
        return self._fields.expressed or None

    @property
    def quantized_element_type(self) -> Self:
        return self

    @staticmethod
    def get_quantized_element_type(candidate: ValueType) -> "QuantizedType":
        """The quantized type in a scalar, a tensor or a vector."""
        return QuantizedType(_native.type_cast("element", str(candidate)))

    def is_compatible_expressed_type(self, candidate: ValueType) -> bool:
        try:
            _cast("check_expressed", candidate, self._handle)
        except TypeError:
            return False
        return True

    def check_shape(self, candidate: ValueType) -> None:
        """Raises TypeError if the axis or the blocks do not fit a type such as `tensor<3xf32>`."""
        _cast("check_shape", candidate, self._handle)

    def cast_from_expressed_type(self, candidate: ValueType) -> ValueType:
        return _cast("from_expressed", candidate, self._handle)

    def cast_from_float_type(self, candidate: ValueType) -> ValueType:
        """As `cast_from_expressed_type`, but a container may hold any float."""
        return _cast("from_float", candidate, self._handle)

    def cast_from_storage_type(self, candidate: ValueType) -> ValueType:
        return _cast("from_storage", candidate, self._handle)

    def cast_expressed_to_storage_type(self, candidate: ValueType) -> ValueType:
        return _cast("expressed_to_storage", candidate, self._handle)

    @staticmethod
    def cast_to_expressed_type(candidate: ValueType) -> ValueType:
        return _cast("to_expressed", candidate)

    @staticmethod
    def cast_to_storage_type(candidate: ValueType) -> ValueType:
        return _cast("to_storage", candidate)

    @property
    def is_fixed_point(self) -> bool:
        """Whether the type has scales, signed storage and only zero points of 0."""
        return _native.type_is_fixed_point(self._handle)

    def quantize(self, array: Any, rounding: Rounding = "even") -> NDArray[Any]:
        """The stored values, in the narrowest integers that hold them. They saturate."""
        return _native.quantize(self._handle, array, rounding)

    def dequantize(self, stored: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """The real values: in the expressed type if NumPy has it, and otherwise in float32."""
        if dtype is not None and np.dtype(dtype) not in (np.float16, np.float32, np.float64):
            raise TypeError(f"dtype is {np.dtype(dtype)}; use float16, float32 or float64")
        size = 0 if dtype is None else np.dtype(dtype).itemsize
        return _native.dequantize(self._handle, stored, size)

    def _scales(self) -> NDArray[np.float64]:
        return np.frombuffer(self._fields.scales, np.float64)

    def _zero_points(self) -> NDArray[np.int64]:
        return np.frombuffer(self._fields.zero_points, np.int64)


class AnyQuantizedType(QuantizedType):
    """`!quant.any`: storage without a scale."""

    @classmethod
    def get(
        cls,
        flags: int,
        storage_type: str,
        expressed_type: str | None,
        storage_type_min: int,
        storage_type_max: int,
    ) -> Self:
        return cls._get(flags, storage_type, expressed_type, storage_type_min, storage_type_max)


class UniformQuantizedType(QuantizedType):
    """One scale and zero point."""

    @classmethod
    def get(
        cls,
        flags: int,
        storage_type: str,
        expressed_type: str,
        scale: float,
        zero_point: int,
        storage_type_min: int,
        storage_type_max: int,
    ) -> Self:
        bounds, pairs = (storage_type_min, storage_type_max), _pairs(scale, zero_point)
        return cls._get(flags, storage_type, expressed_type, *bounds, **pairs)

    @property
    def scale(self) -> float:
        return float(self._scales()[0])

    @property
    def zero_point(self) -> int:
        return int(self._zero_points()[0])


class UniformQuantizedPerAxisType(QuantizedType):
    """A scale and zero point for each index of one axis."""

    @classmethod
    def get(
        cls,
        flags: int,
        storage_type: str,
        expressed_type: str,
        scales: ArrayLike,
        zero_points: ArrayLike,
        quantized_dimension: int,
        storage_type_min: int,
        storage_type_max: int,
    ) -> Self:
        for name, shape in ("scales", np.shape(scales)), ("zero points", np.shape(zero_points)):
            if sum(size > 1 for size in shape) > 1:
                raise ValueError(f"{name} have the shape {shape}; a per-axis type takes one list")
        bounds, pairs = (storage_type_min, storage_type_max), _pairs(scales, zero_points)
        return cls._get(
            flags, storage_type, expressed_type, *bounds, axis=quantized_dimension, **pairs
        )

    @property
    def scales(self) -> list[float]:
        return list(self._scales().tolist())

    @property
    def zero_points(self) -> list[int]:
        return list(self._zero_points().tolist())

    @property
    def quantized_dimension(self) -> int:
        return self._fields.axis


class UniformQuantizedSubChannelType(QuantizedType):
    """A scale and zero point for each block."""

    @classmethod
    def get(
        cls,
        flags: int,
        storage_type: str,
        expressed_type: str,
        scales: ArrayLike,
        zero_points: ArrayLike,
        quantized_dimensions: Sequence[int],
        block_sizes: Sequence[int],
        storage_type_min: int,
        storage_type_max: int,
    ) -> Self:
        if (shape := np.shape(scales)) != np.shape(zero_points):
            raise ValueError(f"scales have the shape {shape}, zero points {np.shape(zero_points)}")
        if len(quantized_dimensions) != len(block_sizes):
            raise ValueError(
                f"there are {len(quantized_dimensions)} axes and {len(block_sizes)} block sizes"
            )
        axes, sizes = map(operator.index, quantized_dimensions), map(operator.index, block_sizes)
        blocks = np.array(list(zip(axes, sizes, strict=True)), _BLOCK)
        rest = _pairs(scales, zero_points) | {"shape": _integers(shape), "blocks": blocks.tobytes()}
        return cls._get(
            flags, storage_type, expressed_type, storage_type_min, storage_type_max, **rest
        )

    @property
    def scales(self) -> NDArray[np.float64]:
        return self._scales().reshape(np.frombuffer(self._fields.shape, np.int64))

    @property
    def zero_points(self) -> NDArray[np.int64]:
        return self._zero_points().reshape(self.scales.shape)

    @property
    def quantized_dimensions(self) -> list[int]:
        return list(np.frombuffer(self._fields.blocks, _BLOCK)["axis"].tolist())

    @property
    def block_sizes(self) -> list[int]:
        return list(np.frombuffer(self._fields.blocks, _BLOCK)["size"].tolist())


class CalibratedQuantizedType(QuantizedType):
    """`!quant.calibrated`: a range without storage."""

    @classmethod
    def get(cls, expressed_type: str, min: float, max: float) -> Self:
        return cls._get(0, "i0", expressed_type, 0, 0, min=min, max=max)

    @property
    def min(self) -> float:
        return self._fields.min

    @property
    def max(self) -> float:
        return self._fields.max


# By `enum cal_type_kind`.
_KINDS: tuple[type[QuantizedType], ...] = (
    AnyQuantizedType,
    UniformQuantizedType,
    UniformQuantizedPerAxisType,
    UniformQuantizedSubChannelType,
    CalibratedQuantizedType,
)


def _from_fields(*fields: object) -> QuantizedType:
    return QuantizedType._wrap(_native.type_new(*fields))
