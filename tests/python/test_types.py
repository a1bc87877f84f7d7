import itertools
import pickle

import calibrant
import numpy as np
import pytest
import torch
from calibrant import (
    AnyQuantizedType,
    CalibratedQuantizedType,
    QuantizedType,
    UniformQuantizedPerAxisType,
    UniformQuantizedSubChannelType,
    UniformQuantizedType,
)

SIGNED = QuantizedType.FLAG_SIGNED
KINDS = {
    "!quant.any<i8<-8:7>:f32>": (
        lambda: AnyQuantizedType.get(SIGNED, "i8", "f32", -8, 7),
        {"storage_type_min": -8, "storage_type_max": 7, "flags": 1, "expressed_type": "f32"},
    ),
    "!quant.uniform<u8:f16, 5.000000e-01:3>": (
        lambda: UniformQuantizedType.get(0, "i8", "f16", 0.5, 3, 0, 255),
        {"scale": 0.5, "zero_point": 3, "is_fixed_point": False, "storage_type": "i8"},
    ),
    "!quant.uniform<i4:f32:1, {2.000000e+00,5.000000e-01}>": (
        lambda: UniformQuantizedPerAxisType.get(SIGNED, "i4", "f32", [2, 0.5], [0, 0], 1, -8, 7),
        {"scales": [2, 0.5], "quantized_dimension": 1, "is_fixed_point": True},
    ),
    "!quant.uniform<i8:f32:{1:2}, {{2.000000e+00:1, 5.000000e-01}}>": (
        lambda: UniformQuantizedSubChannelType.get(
            SIGNED, "i8", "f32", [[2, 0.5]], [[1, 0]], [1], [2], -128, 127
        ),
        {"zero_points": [[1, 0]], "quantized_dimensions": [1], "block_sizes": [2]},
    ),
    "!quant.calibrated<f32<-1.000000e+00:2.000000e+00>>": (
        lambda: CalibratedQuantizedType.get("f32", -1, 2),
        {"min": -1, "max": 2, "storage_type": None, "storage_type_integral_width": 0},
    ),
}


def per_axis(scales, zero_points):
    return UniformQuantizedPerAxisType.get(SIGNED, "i8", "f32", scales, zero_points, 0, -8, 7)


def per_block(axes, sizes):
    return UniformQuantizedSubChannelType.get(SIGNED, "i8", "f32", [1], [0], axes, sizes, -8, 7)


@pytest.mark.parametrize("text", KINDS)
def test_each_kind_is_built_parsed_and_printed(text):
    get, properties = KINDS[text]
    parsed = QuantizedType.parse(text)
    assert (type(parsed), str(get())) == (type(get()), text)
    assert len({parsed, get(), pickle.loads(pickle.dumps(parsed))}) == 1
    assert sum(QuantizedType(other) == parsed for other in KINDS) == 1
    for name, value in properties.items():
        assert np.array_equal(getattr(parsed, name), value), name


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QuantizedType("!quant.uniform<i8:f32, -1.0>"), "scale"),
        (lambda: UniformQuantizedType("!quant.any<i8>"), "found a AnyQuantizedType"),
        (lambda: UniformQuantizedType.get(1, "i8", "f32", 1, 0, -200, 7), "-200"),
        (lambda: UniformQuantizedType.get(1, "f32", "f32", 1, 0, 0, 7), "storage type is 'f32'"),
        (lambda: UniformQuantizedType.get(1, "i8", "i8", 1, 0, 0, 7), "expressed type is 'i8'"),
        (lambda: UniformQuantizedPerAxisType.get(1, "i8", "f32", [1, 2], [0], 0, 0, 7), "2 scales"),
        (lambda: UniformQuantizedType.get(SIGNED, "u8", "f32", 1, 0, 0, 7), "means signed"),
        (lambda: AnyQuantizedType.get(0, "si8", "f32", 0, 7), "means unsigned"),
        (lambda: AnyQuantizedType.get(2, "i8", "f32", 0, 7), "flags is 2"),
        (lambda: per_axis(np.ones((2, 2)), [0] * 4), "takes one list"),
        (lambda: per_block([0], [2, 3]), "1 axes and 2 block sizes"),
        (lambda: QuantizedType.default_minimum_for_integer(True, 33), "1 to 32"),
    ],
)
def test_a_bad_type_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_dequantize_reads_any_integers_and_refuses_floats():
    type_ = calibrant.QuantizedType("!quant.uniform<i8:f32, 0.5:1>")
    stored = np.array([[1, 3, 5], [-1, -3, 127]])
    tensor = torch.tensor(stored.T.copy(), dtype=torch.int8).T
    for form in stored, stored.tolist(), stored.astype(">i2"), np.asfortranarray(stored), tensor:
        assert type_.dequantize(form).tolist() == [[0, 1, 2], [-1, -2, 63]]
    for form in stored.astype(np.float32), tensor.float(), tensor.bool():
        with pytest.raises(TypeError, match="stored values are integers"):
            type_.dequantize(form)


def test_integers_are_never_cut_to_fit():
    assert per_axis(np.ones((2, 1, 1)), np.array([0, 1], np.uint64)).zero_points == [0, 1]
    for make in (
        lambda: per_block([0], [2.7]),
        lambda: per_block([0.9], [2]),
        lambda: per_axis([1], [0.5]),
        lambda: per_axis([1], [2**63]),
    ):
        with pytest.raises(TypeError, match="integer"):
            make()


def test_casts_keep_the_container():
    q = QuantizedType("!quant.uniform<u8:f32, 2.0:3>")
    tensor = f"tensor<?x3x{q}>"
    assert q.cast_from_expressed_type("f32") == q.cast_from_storage_type("i8") == q
    assert q.cast_from_expressed_type("tensor<?x3xf32>") == tensor
    assert q.cast_from_float_type("tensor<?x3xf16>") == tensor
    assert q.cast_expressed_to_storage_type("vector<4xf32>") == "vector<4xi8>"
    assert QuantizedType.cast_to_expressed_type(tensor) == "tensor<?x3xf32>"
    assert QuantizedType.cast_to_storage_type(q) == "i8"
    assert QuantizedType.get_quantized_element_type(tensor) == q.quantized_element_type == q
    assert q.is_compatible_expressed_type("memref<2xf32>")
    assert not q.is_compatible_expressed_type("f16")
    assert QuantizedType.default_maximum_for_integer(False, 4) == 15
    with pytest.raises(TypeError):
        q.cast_from_storage_type("ui8")
    with pytest.raises(TypeError):
        QuantizedType("!quant.uniform<i8:f32:0, {1.0,2.0}>").check_shape("tensor<3xf32>")


def test_values_round_and_saturate():
    q = QuantizedType("!quant.uniform<i8:f32, 1.0:3>")
    x = [-3.5, -2.5, 0.5, 0.9, 200]
    assert q.quantize(x).tolist() == [-1, 1, 3, 4, 127]
    assert q.quantize(torch.tensor(x).bfloat16(), "away").tolist() == [-1, 0, 4, 4, 127]
    assert q.quantize(np.array(x), "trunc").tolist() == [0, 0, 3, 3, 127]
    assert q.dequantize(np.array([[0, 4], [5, 6]], ">i4").T).tolist() == [[-3, 2], [1, 3]]
    assert (q.quantize(x).dtype, q.dequantize([1]).dtype) == (np.int8, np.float32)
    assert q.dequantize([]).shape == q.quantize([]).shape == (0,)
    with pytest.raises(calibrant.InvalidError):
        QuantizedType("!quant.uniform<i8:f32:0, {1.0,2.0}>").quantize(x)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(4))))
def test_quantizing_per_layer_keeps_the_order_of_memory(axes):
    q = QuantizedType("!quant.uniform<i8:f32, 1.0>")
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5).transpose(axes)
    assert q.quantize(x).strides == x.astype(np.int8).strides
    for view in x, x[::-1, :1, ::2], np.broadcast_to(x[:, :1], x.shape), x[:0], torch.tensor(x):
        np.testing.assert_array_equal(q.quantize(view), np.asarray(view, np.int8), strict=True)
