"""Runs a model in integers alone, from a solution's rescales and its types' bounds.

Only an op that has no rescale, such as Sigmoid, reads scales: for a table that is made beforehand.
Values are Python's integers, so that a sum which passes its accumulator is seen and not wrapped.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx.reference import ReferenceEvaluator

SHIFT = 62  # the greatest that a rescale has
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Mul")
CURVES = ("Gelu", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh")


def evaluate(node, operands):
    """The results of an op as ONNX defines it, in the type of its operands."""
    names = [f"operand{i}" for i in range(len(operands))]
    copy = helper.make_node(node.op_type, names, node.output)
    copy.attribute.extend(node.attribute)
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(n) for n in ns] for ns in (names, node.output)
    )
    evaluator = ReferenceEvaluator(
        helper.make_graph([copy], "op", inputs, outputs), opsets={"": 20}
    )
    return evaluator.run(None, dict(zip(names, operands, strict=True)))


def on_codes(node, operands):
    results = evaluate(node, [x.astype(np.int64) if x.dtype == object else x for x in operands])
    assert all(y.dtype.kind in "ib" for y in results), node.op_type
    return [y.astype(object) for y in results]


def attribute(node, name, default=None):
    found = [helper.get_attribute_value(a) for a in node.attribute if a.name == name]
    return found[0] if found else default


def rescaled(values, rescale, axis=1):
    """Exactly, in units of 2^-SHIFT."""
    pairs = zip(rescale["multipliers"], rescale["shifts"], strict=True)
    factors = np.array([m << (SHIFT - s) for m, s in pairs], object)
    return values * factors.reshape([-1] + [1] * (values.ndim - 1 - axis % values.ndim))


def rounded(values, entry, divisor=1 << SHIFT):
    return np.clip((2 * values + divisor) // (2 * divisor), *entry["bounds"])


def in_units(values):
    return np.frompyfunc(lambda value: round(math.ldexp(value, SHIFT)), 1, 1)(values)


def in_steps(entry):
    """The factor from units of 2^-SHIFT to those of the type's step, times 2^SHIFT."""
    return 1 << round(SHIFT - math.log2(entry["scales"][0]))


def logarithm(x):
    """The natural one of x >= 1, both in units of 2^-SHIFT. Each squaring gives a bit of it."""
    twos = x.bit_length() - 1 - SHIFT
    x >>= twos
    for _ in range(SHIFT):
        x = x * x >> SHIFT
        bit = x >> SHIFT + 1
        twos, x = 2 * twos + bit, x >> bit
    return twos * in_units(math.log(2)) >> SHIFT


def look_up(node, x, source, entry):
    low, high = source["bounds"]
    (table,) = evaluate(node, [np.arange(low, high + 1) * source["scales"][0]])
    codes = np.clip(np.floor(table / entry["scales"][0] + 0.5), *entry["bounds"]).astype(np.int64)
    return codes[(x - low).astype(np.int64)].astype(object)


def normalize(node, x, source, entry):
    axis, unit = attribute(node, "axis", -1), in_steps(entry)
    if node.op_type == "LpNormalization":
        norms = np.frompyfunc(math.isqrt, 1, 1)((x * x).sum(axis, keepdims=True) << 2 * SHIFT)
        return rounded(x * unit, entry, np.maximum(norms, 1))
    low, high = source["bounds"]
    table = in_units(np.exp(-np.arange(high - low + 1) * source["scales"][0]))
    gaps = x.max(axis, keepdims=True) - x
    powers = table[gaps.astype(np.int64)]
    totals = powers.sum(axis, keepdims=True)
    if node.op_type == "Softmax":
        return rounded(powers * unit, entry, totals << SHIFT)
    logs = -gaps * in_units(source["scales"][0]) - np.frompyfunc(logarithm, 1, 1)(totals)
    return rounded(logs * unit, entry, 1 << 2 * SHIFT)


def add_up(node, operands):
    """The sums of an op that averages, and the number of values in each."""
    x = operands[0]
    if node.op_type == "AveragePool":
        kernel = attribute(node, "kernel_shape")
        rows, columns = attribute(node, "strides", (1, 1))
        windows = sliding_window_view(x, kernel, (2, 3))[:, :, ::rows, ::columns]
        return windows.sum((4, 5)), math.prod(kernel)
    sums = x.sum(tuple(operands[1]) if operands[1:] else (2, 3), keepdims=True)
    return sums, x.size // sums.size


def run_op(node, operands, take, source, entry, accumulator_bits):
    """`take(i, of)` gives a rescale of the op, or None."""
    kind, x = node.op_type, operands[0]
    if kind in PRODUCTS:
        (sums,) = on_codes(node, operands)
        assert np.abs(sums).max() < 1 << accumulator_bits - 1
        return [rounded(rescaled(sums, take(0, "product"), 1 if "Conv" in kind else -1), entry)]
    if kind == "Div":
        divisor = int(operands[1].item())
        quotients = rescaled(x, take(0, "quotient")) * (1 if divisor > 0 else -1)
        return [rounded(quotients, entry, abs(divisor) << SHIFT)]
    if kind == "PRelu":
        sides = rescaled(x * operands[1], take(0, "product")), rescaled(x, take(0, "operand"))
        return [rounded(np.where(x < 0, *sides), entry)]
    if kind in CURVES:
        return [look_up(node, x, source, entry)]
    if kind in ("Softmax", "LogSoftmax", "LpNormalization"):
        return [normalize(node, x, source, entry)]

    owns = [take(i, "operand") for i in range(len(operands))]
    unit = 1 << SHIFT if any(owns) else 1
    operands = [rescaled(x, own) if own else x for x, own in zip(operands, owns, strict=True)]
    if kind in ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"):
        sums, n = add_up(node, operands)
        return [rounded(sums, entry, unit * (1 if kind == "ReduceSum" else n))]
    if kind in ("Add", "Sum", "Sub"):
        sums = operands[0] - operands[1] if kind == "Sub" else sum(operands)
        return [rounded(sums, entry, unit)]
    if kind in ("Relu", "Clip"):
        # A Clip's bounds are settings, which become codes of its result beforehand.
        ends = [math.floor(end / entry["scales"][0] + 0.5) for end in operands[1:]] or [0, None]
        return [np.clip(rounded(operands[0], entry, unit), *ends)]
    return on_codes(node, operands)  # It moves or compares codes that share a type.


def run(model, solution, codes, constant):
    """Adds each result to `codes`. `constant(node, i)` gives the codes of a constant operand."""
    rescales = {(r["output"], r["input"], r["of"]): r for r in solution["rescales"]}
    uses = {(use["output"], use["input"]): use for use in solution["uses"]}
    accumulators = {layer["output"]: layer["accumulator_bits"] for layer in solution["layers"]}
    for node in model.graph.node:
        y, tensors = node.output[0], solution["tensors"]
        operands = [codes[n] if n in codes else constant(node, i) for i, n in enumerate(node.input)]
        for i, x in enumerate(operands):
            if edge := rescales.pop((y, i, "edge"), None):
                operands[i] = rounded(rescaled(x, edge), uses[y, i])

        def take(i, of, y=y):
            return rescales.pop((y, i, of), None)

        source = uses.get((y, 0), tensors[node.input[0]])
        bits = accumulators.get(y, 64 if source.get("storage") == "i16" else 32)
        results = run_op(node, operands, take, source, tensors[y], bits)
        codes.update(zip(node.output, results, strict=True))
    assert not rescales
    return codes
