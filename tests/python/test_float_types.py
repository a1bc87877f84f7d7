"""Small floats and tables as storage."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from calibrant import InvalidError
from calibrant.types import QuantizedType, UniformQuantizedType

FLOATS = {
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}
TABLE = "!quant.quantile<ui2:f16, {-1.000000e+00,-3.000000e-01,3.000000e-01,1.000000e+00}>"


@pytest.mark.parametrize(
    "text",
    [  # As MLIR 24 prints them.
        "!quant.uniform<f8E4M3FN:f32, 5.000000e-01:3>",
        "!quant.uniform<f8E4M3FN<-100:100>:f32, 5.000000e-01:1000>",
        "!quant.uniform<f8E5M2:f16:0, {5.000000e-01,2.500000e-01:1}>",
        "!quant.uniform<f4E2M1FN<-4:4>:f32:1, {5.000000e-01}>",
        "!quant.any<f4E2M1FN:bf16>",
        "!quant.any<f8E4M3FN>",
        f"!quant.uniform<{TABLE}:f32, 5.000000e-01>",
        f"!quant.uniform<{TABLE.replace('ui2', 'i2')}:f32, 5.000000e-01:1>",
        "!quant.any<!quant.quantile<ui2:f16, {-1.000000e+00,3.000000e-01,1.000000e+00}, <0:2>>>",
    ],
)
def test_text_comes_back_as_mlir_prints_it(text):
    parsed = QuantizedType(text)
    assert str(parsed) == text
    assert pickle.loads(pickle.dumps(parsed)) == parsed


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        ("f16", "expected a storage type"),
        ("f8E4M3FNUZ", "expected a storage type"),
        ("f8E4M3FN<-449:100>", "f8E4M3FN needs -448 <= minimum"),
        ("!quant.quantile<ui2:f16, {-1.0, 0.3, 1.0}>", "3 items, and there are 4 indices"),
        ("!quant.quantile<ui8:f16, {" + "1.0," * 999 + "1.0}>", "1000 items"),
        ("!quant.quantile<ui9:f16, {1.0}>", "indices of at most 8 bits"),
        ("!quant.quantile<f8E5M2:f16, {1.0}>", "an integer type for the indices"),
        ("!quant.quantile<ui1:f16, {1.0, 0x7FF0000000000000}>", "item 1 of the table"),
    ],
)
def test_bad_storage_is_refused(storage, message):
    with pytest.raises(InvalidError, match=message):
        QuantizedType(f"!quant.uniform<{storage}:f32, 0.5>")


@pytest.mark.parametrize("name", FLOATS)
def test_values_have_the_bits_of_ml_dtypes(name):
    dtype, scale = FLOATS[name], np.float32(0.75)
    quantized, info = QuantizedType(f"!quant.uniform<{name}:f32, 0.75>"), ml_dtypes.finfo(dtype)
    codes = np.arange(2**info.bits, dtype=np.uint8)
    expected = codes.view(dtype).astype(np.float32) * scale
    assert np.array_equal(quantized.dequantize(codes), expected, equal_nan=True)
    # Every half, which has all the ties, and the floats on either side of each.
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = halves[~np.isnan(halves)].astype(np.float32) * scale
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    saturated = np.clip(x, -2e5, 2e5) / scale
    nearest = np.clip(saturated, -float(info.max), float(info.max)).astype(dtype)
    assert np.array_equal(quantized.quantize(x), nearest.view(np.uint8))
    assert np.isnan(quantized.dequantize(quantized.quantize([np.nan]))) == (info.bits == 8)


def test_floats_keep_to_their_bounds_and_blocks():
    bounded = QuantizedType("!quant.uniform<f8E4M3FN<-103:103>:f32, 1.0>")
    assert bounded.dequantize(bounded.quantize([-500.0, 103, 50])).tolist() == [-96, 96, 48]
    blocks = QuantizedType("!quant.uniform<f4E2M1FN:f32:{0:1, 1:2}, {{0.5, 4.0}}>")
    assert blocks.quantize([[3.0, -0.3, 3, 99]]).tolist() == [[7, 9, 2, 7]]
    with pytest.raises(InvalidError, match="element 0 is 16; f4E2M1FN holds 0 to 15"):
        blocks.dequantize([[16, 0, 0, 0]])
    with pytest.raises(InvalidError, match="only rounded to even"):
        bounded.quantize([1.0], "trunc")


def test_a_table_gives_the_index_of_the_nearest_item():
    table = QuantizedType(
        "!quant.uniform<!quant.quantile<i2:f32, {1.0,-4.0,0.0}, <-1:1>>:f32, 2.0>"
    )
    assert table.table == [1, -4, 0]
    assert table.quantize([-np.inf, -4.1, -3.9, 0.9, 1.1, 1e30]).tolist() == [0, 0, 1, 1, -1, -1]
    assert table.dequantize([-1, 0, 1]).tolist() == [2, -8, 0]
    with pytest.raises(InvalidError, match="element 0 is -2; i2 holds -1 to 1"):
        table.dequantize(np.int8([-2]))


def test_the_storage_type_makes_the_type_again():
    for storage, flags, low, high in ("f8E5M2", 1, -57344, 57344), (TABLE, 0, 0, 3):
        made = UniformQuantizedType.get(flags, storage, "f32", 0.5, 0, low, high)
        assert made == QuantizedType(f"!quant.uniform<{storage}:f32, 0.5>")
        assert (made.storage_type, made.is_fixed_point) == (storage, False)
    fp8 = QuantizedType("!quant.uniform<f8E5M2:f32, 0.5>")
    assert fp8.cast_expressed_to_storage_type("tensor<2xf32>") == "tensor<2xf8E5M2>"
    assert fp8.cast_from_storage_type("f8E5M2") == fp8
