"""Every op of the LiteRT targets, in each width, as a file of one op on LiteRT itself."""

from dataclasses import replace

import calibrant
import litert
import numpy as np
import pytest
from litert_cases import CASES, COMPARISONS, LAYOUTS, VALUES
from manual import quantized_ops

NO_BIAS = np.zeros(8, np.float32)


def snr_db(exact, found):
    noise = np.mean((np.float64(found) - exact) ** 2)
    return 10 * np.log10(np.mean(np.float64(exact) ** 2) / max(noise, 1e-30))


def stored(values, entry, constant=False):
    """The values in a solution's type. It reads the entry as docs/solver.md says."""
    if not entry["scheme"]:
        return litert.Tensor(values, constant)
    axis = entry["axis"] or 0
    shape = [-1] + [1] * (values.ndim - axis - 1)
    scales, zero_points = (np.reshape(column, shape) for column in calibrant.pairs(entry))
    codes = np.clip(np.rint(values / scales) + zero_points, *entry["bounds"])
    dtype = f"int{entry.get('container_bits', entry['storage'][1:])}"
    return litert.Tensor(codes.astype(dtype), constant, entry["scales"], entry["zero_points"], axis)


def real(tensor):
    if not tensor.scales:
        return tensor.values
    shape = [-1] + [1] * (tensor.values.ndim - tensor.axis - 1)
    steps = tensor.values - np.reshape(tensor.zero_points, shape)
    return np.float32(steps * np.reshape(tensor.scales, shape))


def run(case, tensors, results, xnnpack=False):
    def operand(read):
        if not isinstance(read, str):
            return litert.Tensor(read, constant=True)
        tensor, layout = tensors[read], LAYOUTS.get(read)
        if not layout:
            return tensor
        axis = layout.index(tensor.axis)
        return replace(tensor, values=tensor.values.transpose(layout), axis=axis)

    operands = [operand(read) for read in case.reads or case.operands.split()]
    return litert.run(case.kernel, case.options, operands, results, xnnpack)


def run_in_float(case, values):
    values = {"NO_BIAS": NO_BIAS} | values
    tensors = {name: litert.Tensor(v, name.isupper()) for name, v in values.items()}
    result = litert.Tensor(np.zeros(case.shape, bool if case.op in COMPARISONS else np.float32))
    return run(case, tensors, [result] * case.n_results)[0]


class Solved:
    def __init__(self, case, size=1, **options):
        self.case = case
        self.values = {name: VALUES[name] for name in case.operands.split()}
        for name, values in self.values.items():
            if values.dtype != bool and (name.islower() or name.startswith("BIAS")):
                self.values[name] = values * np.float32(size)
        self.exact = run_in_float(case, self.values)
        self.results = [f"y{i}" for i in range(case.n_results)]
        tensors, summaries = {}, {}
        for name, values in [*self.values.items(), *zip(self.results, self.exact, strict=True)]:
            tensors[name] = {"shape": values.shape, "dtype": values.dtype.name}
            if name.isupper():
                tensors[name]["values"] = values.ravel().tolist()
            elif values.dtype != bool:
                summaries[name] = calibrant.Summary(histogram=True)
                summaries[name].add(values)
        op = {"op": case.op, "inputs": [*self.values], "outputs": self.results, "attrs": case.attrs}
        inputs = [name for name in self.values if not name.isupper()]
        graph = {"inputs": inputs, "outputs": self.results, "tensors": tensors, "ops": [op]}
        self.solution = calibrant.solve(graph, summaries, method="minmax", goal_db=0, **options)
        self.entries = self.solution["tensors"] | {u["tensor"]: u for u in self.solution["uses"]}
        self.stored = {n: stored(v, self.entries[n], n.isupper()) for n, v in self.values.items()}
        if case.op == "MatMul" and (layers := self.solution.get("layers")):
            # A product without a bias gets zeros, since their width sets that of its sums.
            x, weight = (self.entries[name] for name in self.values)
            scales = [x["scales"][0] * scale for scale in weight["scales"]]
            entry = weight | layers[0]["bias"] | {"scales": scales, "axis": 0}
            self.stored["NO_BIAS"] = stored(NO_BIAS, entry, constant=True)

    def run(self, xnnpack=False):
        results = [
            stored(y, self.entries[name]) for name, y in zip(self.results, self.exact, strict=True)
        ]
        codes, self.delegated = run(self.case, self.stored, results, xnnpack)
        return [real(replace(r, values=c)) for r, c in zip(results, codes, strict=True)]


TARGETS = {8: "int8", 16: "int16x8"}
NO_INT16 = {"HardSwish", "DepthToSpace", "SpaceToDepth", "LpNormalization", "LogSoftmax"}
# In int16 these interpolate a table, and so add noise of their own.
TABLE_LOSS_DB = {"Gelu": 9, "Sigmoid": 9, "Tanh": 9}
SOFTMAX_DB = 60


def test_the_cases_are_all_the_ops_of_the_manual():
    assert quantized_ops() == {case.op for case in CASES}


@pytest.mark.parametrize("bits", TARGETS)
@pytest.mark.parametrize("case", [case for case in CASES if case.op not in COMPARISONS], ids=str)
def test_an_op_is_as_close_to_float_as_predicted(case, bits):
    for size in (1, 0.1, 100):
        solved = Solved(case, size, target=TARGETS[bits])
        in_float = (bits == 16 and case.op in NO_INT16) or (case.op, size) == ("LogSoftmax", 100)
        assert bool(solved.solution["float_ops"]) == in_float
        if in_float:
            continue
        unrounded = run_in_float(case, {name: real(t) for name, t in solved.stored.items()})
        for xnnpack in (False, True):
            for i, found in enumerate(solved.run(xnnpack)):
                # The kernel adds what rounding its result does. Some round twice, which is 3 dB.
                wanted = solved.entries[f"y{i}"]["snr_db"]
                if bits == 16:
                    wanted = SOFTMAX_DB if case.op == "Softmax" else wanted
                    wanted -= TABLE_LOSS_DB.get(case.op, 0)
                ends = solved.exact[i].min(), solved.exact[i].max()
                assert snr_db(unrounded[i].clip(*ends), found.clip(*ends)) > wanted - 3.5
                # Estimated gains do not see that an op saturates, as it does at other sizes.
                if size == 1:
                    predicted = solved.solution["predicted"]["snr_db"]
                    assert snr_db(solved.exact[i], found) > predicted - 5
        if bits == 8 and case.op in ("Conv", "ConvTranspose", "Gemm", "Add", "Mul"):
            assert solved.delegated


@pytest.mark.parametrize("bits", TARGETS)
@pytest.mark.parametrize("case", [case for case in CASES if case.op in COMPARISONS], ids=str)
def test_a_comparison_is_exact_or_stays_in_float(case, bits):
    n_quantized = 0
    for size in np.geomspace(1e-3, 1e5, 17):
        solved = Solved(case, size, target=TARGETS[bits])
        if not solved.solution["float_ops"]:
            n_quantized += 1
            wanted = run_in_float(case, {name: real(t) for name, t in solved.stored.items()})
            assert np.array_equal(solved.run(), wanted)
            assert np.array_equal(solved.run(xnnpack=True), wanted)
    assert n_quantized >= (17 if bits == 16 and case.op != "Equal" else 4)


@pytest.mark.parametrize("op", ["Conv", "PRelu", "HardSwish", "DepthToSpace", "Less"])
def test_int8_widens_into_the_same_types(op):
    case = next(case for case in CASES if case.op == op)
    widened, wide = Solved(case, target="int8", floor_db=60), Solved(case, target="int16x8")
    for name in {*wide.entries} - ({"x", "y0"} if op in NO_INT16 else set()):
        for key in ("type", "container_bits"):
            assert widened.entries[name].get(key) == wide.entries[name].get(key)
    assert bool(widened.solution["float_ops"]) == (op in NO_INT16)


def test_a_table_of_your_own_says_which_kernels_an_op_has():
    def reasons(*kernels):
        table = {"base": "int8", "rules": [{"ops": ["Gelu"], "kernels": kernels}]}
        case = next(case for case in CASES if case.op == "Gelu")
        return [op["reason"] for op in Solved(case, target=table).solution["float_ops"]]

    assert reasons({"bits": 8}) == []
    assert reasons({"bits": 16}) == ["the target has no kernel for it in 8 bits"]
    assert "only at scales from 0 up to 0.01" in reasons({"bits": 8, "scale_limit": 0.01})[0]
    with pytest.raises(calibrant.InvalidError, match="least_scale under its scale_limit"):
        reasons({"bits": 8, "least_scale": 2, "scale_limit": 1})
