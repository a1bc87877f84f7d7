"""Where a layer may be rewritten and how it is rounded, at the edges of both."""

import ctypes
import json

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import Quantized, make, noise, run, snr_db
from places import BUILD

N = 256
SIZES = np.exp(noise(N))
UNEVEN = make(
    f"(float[n, {N}] x) => (float[n, {N}] y)", "y = MatMul(x, w)", w=noise(N, N) / SIZES[:, None]
)
DATA = [noise(512, N, seed=i) * SIZES for i in range(4)]


@pytest.fixture
def uneven(client):
    calibrant.onnx.calibrate(UNEVEN, DATA, run=(handle := client.run("uneven")), target="int8")
    assert handle.solve()["rewrites"]
    return handle


def test_mlir_has_the_types_of_the_graph_as_it_is(uneven):
    assert uneven.solve(format="mlir") == uneven.solve(format="mlir", rewrites=False)
    assert uneven.solve(format="dot").startswith("digraph")
    assert "quant.any" not in uneven.solve(format="mlir")
    with pytest.raises(calibrant.InvalidError, match="rewrites do not go with mlir"):
        uneven.solve(format="mlir", rewrites=True)


@pytest.mark.parametrize(
    "options", [{"rescales": True}, {"target": {"base": "int8", "integer_only": True}}]
)
def test_an_explanation_is_of_the_solution_that_has_rescales(uneven, options):
    solved = uneven.solve(**options)
    assert not solved["rewrites"]
    for name in "x", "w":
        assert uneven.explain(name, **options)["type"] == solved["tensors"][name]["type"]


def test_the_c_library_gets_no_rewrites(uneven):
    lib = ctypes.CDLL(BUILD / "lib" / "libcalibrant.so")
    lib.cal_solution_tensor.restype = ctypes.POINTER(ctypes.c_char_p)
    client, handle, solution = (ctypes.c_void_p() for _ in range(3))
    assert not lib.cal_client_open(None, ctypes.byref(client), None)
    assert not lib.cal_run_open(client, b"uneven", None, ctypes.byref(handle), None)

    def solve(**options):
        return lib.cal_run_solve(handle, json.dumps(options).encode(), ctypes.byref(solution), None)

    assert solve(rewrites=True)
    plain = uneven.solve(goal_db=15, rewrites=False)["tensors"]["w"]["type"]
    assert plain != uneven.solve(goal_db=15)["tensors"]["w"]["type"]
    for options in {}, {"rewrites": False}:
        assert not solve(goal_db=15, **options)
        assert lib.cal_solution_tensor(solution, b"w")[0] == (plain and plain.encode())
        lib.cal_solution_free(solution)
    lib.cal_run_close(handle, None)
    lib.cal_client_close(client)


def test_a_brief_solution_is_not_written(uneven, tmp_path):
    with pytest.raises(calibrant.InvalidError, match="a brief solution lacks its scales"):
        Quantized(tmp_path, UNEVEN, solution=uneven.solve(format="brief"))


@pytest.mark.parametrize(("auto_pad", "before"), [("SAME_UPPER", 1), ("SAME_LOWER", 2)])
def test_auto_pad_rounds_as_the_pads_that_it_stands_for(tmp_path, auto_pad, before):
    data = [noise(16, 8, 2, 2, seed=i) + 3 for i in range(8)]

    def codes(padding):
        signature = "(float[n, 8, 2, 2] x) => (float[n, 8, 2, 2] y)"
        model = make(signature, f"y = Conv<{padding}>(x, w)", w=noise(8, 8, 4, 4))
        return Quantized(tmp_path, model, data).constant("w.quantized")

    pads = [before] * 2 + [3 - before] * 2
    assert np.array_equal(codes(f'auto_pad = "{auto_pad}"'), codes(f"pads = {pads}"))


def test_a_layer_that_the_first_batches_do_not_reach_is_still_rounded(tmp_path):
    model = make(
        "(float[n, 16] x, float[m, 16] rare) => (float[n, 16] y, float[m, 16] z)",
        "h = MatMul(x, u) y = MatMul(h, v) z = MatMul(rare, w)",
        **{name: noise(16, 16, seed=i) for i, name in enumerate("uvw")},
    )
    data = [{"x": noise(4096, 16, seed=i), "rare": noise(256 * i, 16)} for i in range(4)]
    quantized = Quantized(tmp_path, model, data)
    assert quantized.entry("w")["rounding"] == "compensated"
    assert quantized.solution["measured"]["outputs"]["z"] > 30


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (2.0, 1.0), (1.0, 0.0)])
def test_a_shift_goes_only_into_a_bias_that_counts_as_the_product(tmp_path, alpha, beta):
    weight, offsets = noise(N, N), 60 * noise(N, seed=1)
    model = make(
        f"(float[n, {N}] x) => (float[n, {N}] y)",
        f"z = Gemm<alpha = {alpha}, beta = {beta}>(x, w) y = Sub(z, c)",
        w=weight,
        c=alpha * offsets @ weight,
    )
    *data, x = (noise(512, N, seed=i) + offsets for i in range(5))
    summaries = calibrant.onnx.calibrate(model, data, target="tensorrt")
    quantized = Quantized(tmp_path, model, summaries=summaries, target="tensorrt")
    assert any("shifts" in r for r in quantized.solution["rewrites"]) == (alpha == beta)
    assert snr_db(run(model, x=x), quantized(x=x)) > 20


def test_the_check_corrects_a_correction_that_was_too_hopeful(tmp_path):
    solution = Quantized(tmp_path, UNEVEN, DATA, goal_db=50, correction_db=-60).solution
    assert solution["measured"]["snr_db"] >= 50
