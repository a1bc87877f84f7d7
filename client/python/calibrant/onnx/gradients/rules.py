"""For each op, the gradient of an operand from that of the result."""

import math
from collections.abc import Callable, Sequence

from calibrant.onnx.gradients import moves, windows
from calibrant.onnx.gradients.expressions import Operand, Value
from calibrant.onnx.gradients.step import NoRuleError, Rule, Step

# Small beside the bend of an activation, and large beside the rounding of a float32.
_NUDGE = 2.0**-8


def _by_difference(s: Step) -> Value:
    """For any activation that bends over about a unit. It costs no more than most formulas."""
    return s.g * (s.again(s.x + _NUDGE) - s.again(s.x - _NUDGE)) * (0.5 / _NUDGE)


def _where(condition: Value, g: Value) -> Value:
    return g * condition.to_float()


def _chosen(s: Step) -> Value:
    return s.unbroadcast(_where(s.x.op("Equal", s.y), s.g))


def _leaky(s: Step, slope: Operand) -> Value:
    return s.g * s.x.op("Greater", 0.0).op("Where", 1.0, slope)


def _div(s: Step) -> Value:
    inverse = s.inputs[1].inverse()
    return (
        s.unbroadcast(s.g * inverse) if s.i == 0 else -s.unbroadcast(s.g * s.y).finite() * inverse
    )


def _pow(s: Step) -> Value:
    base, exponent = s.inputs[0].to_float(), s.inputs[1].to_float()
    if s.i == 1:
        return s.unbroadcast(s.g * (s.y * base.op("Log")).finite())
    known = s.writer.constants.get(s.inputs[1].name)
    if known is not None and known.ndim == 0 and known in (2, 3):  # Pow itself is slow.
        return s.g * (base if known == 2 else base * base) * exponent
    return s.unbroadcast(s.g * (base.op("Pow", exponent - 1.0) * exponent).finite())


def _softmax(s: Step) -> Value:
    # A row that is masked whole is NaN, which this turns to 0.
    y = s.y.op("ThresholdedRelu", alpha=0.0)
    return y * (s.g - (s.g * y).sum([s.get("axis", -1)]))


def _log_softmax(s: Step) -> Value:
    return s.g - s.y.op("Exp").op("ThresholdedRelu", alpha=0.0) * s.g.sum([s.get("axis", -1)])


def _matmul(s: Step) -> Value:
    (a, b), g = s.inputs, s.g
    row, column = (operand.dims is not None and len(operand.dims) == 1 for operand in s.inputs)
    if column:
        b, g = b.op("Unsqueeze", [-1]), g.op("Unsqueeze", [-1])
    if row:
        a, g = a.op("Unsqueeze", [-2]), g.op("Unsqueeze", [-2])
    # This op of ONNX Runtime's reads an operand as transposed, so that no weight is copied.
    if s.i == 0:
        product = g.op("com.microsoft.FusedMatMul", b, transB=1)
    else:
        product = a.op("com.microsoft.FusedMatMul", g, transA=1)
    if row or column:
        return product.sum_to((a, b)[s.i]).reshape(s.x.shape)
    if len(s.inputs[1 - s.i].dims or ()) == 2:
        return product
    return product.sum_to(s.x, s.y.dims and s.x.dims and s.y.dims[:-2] + s.x.dims[-2:])


def _gemm(s: Step) -> Value:
    if s.i == 2:
        return (s.g * float(s.get("beta", 1))).sum_to(s.x, s.y.dims)
    flips = s.get("transA", 0), s.get("transB", 0)
    own, other, alpha = flips[s.i], flips[1 - s.i], s.get("alpha", 1.0)
    if own == s.i:
        return s.g.op("Gemm", s.inputs[1 - s.i], transA=own, transB=other ^ own ^ 1, alpha=alpha)
    return s.inputs[1 - s.i].op("Gemm", s.g, transA=other ^ own ^ 1, transB=own, alpha=alpha)


def _einsum(s: Step) -> Value:
    left, arrow, result = s.get("equation").replace(" ", "").replace("...", ".").partition("->")
    terms, operands = left.split(","), [*s.inputs]
    if not arrow:
        result = "".join(sorted(c for c in set(left) - {","} if c == "." or left.count(c) == 1))
    own = terms[s.i]
    if len(set(own)) < len(own):
        raise NoRuleError
    terms[s.i], operands[s.i] = result, s.g
    if set(own) - set("".join(terms)):  # An axis that is only summed over.
        terms, operands = [*terms, own], [*operands, s.x.shape.fill(1.0)]
    equation = f"{','.join(terms)}->{'.' * ('.' in left and '.' not in own)}{own}"
    return s.writer.op("Einsum", *operands, equation=equation.replace(".", "...")).sum_to(s.x)


def _normalized(s: Step, x: Value, g: Value, axes: Sequence[int], centred: bool = True) -> Value:
    if centred:
        x, g = x - x.mean(axes), g - g.mean(axes)
    inverse = ((x * x).mean(axes) + float(s.get("epsilon", 1e-5))).inverse()
    return (g - x * ((g * x).mean(axes) * inverse)) * inverse.op("Sqrt")


def _layer_norm(s: Step) -> Value:
    axis = s.get("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else s.rank()))
    return _normalized(s, s.x, s.g * s.inputs[1], axes, s.kind == "LayerNormalization")


def _scale_channels(g: Value, scales: Value) -> Value:
    return g.op("Reshape", g.writer.join([0], scales.shape, [-1])) * scales.reshape([-1, 1])


def _group_norm(s: Step) -> Value:
    groups = [0, s.get("num_groups", 0), -1]
    x, g = (v.op("Reshape", groups) for v in (s.x, _scale_channels(s.g, s.inputs[1])))
    return _normalized(s, x, g, [2]).reshape(s.x.shape)


def _batch_norm(s: Step) -> Value:
    if s.get("training_mode"):
        raise NoRuleError
    scales = s.inputs[1] / (s.inputs[4] + float(s.get("epsilon", 1e-5))).op("Sqrt")
    return _scale_channels(s.g, scales).reshape(s.x.shape)


def _lp_norm(s: Step) -> Value:
    axes = [s.get("axis", -1)]
    slope = s.y if s.get("p", 2) == 2 else s.x.op("Sign")
    return (s.g - slope * (s.g * s.y).sum(axes)) * (s.x * slope).sum(axes).inverse()


def _reduction(rule: Callable[[Value, Value, Value], Value]) -> Rule:
    """`rule` takes x, y and g, the last two with the axes that the op may have dropped."""

    def with_axes(s: Step) -> Value:
        axes, y, g = s.optional(1) or s.get("axes"), s.y, s.g
        if axes and not s.get("keepdims", 1):
            y, g = y.op("Unsqueeze", axes), g.op("Unsqueeze", axes)
        return rule(s.x, y, g)

    return with_axes


def _extreme(x: Value, y: Value, g: Value) -> Value:
    chosen = x.op("Equal", y).to_float()
    return chosen * (g * chosen.sum_to(y).inverse())


def _mean(x: Value, y: Value, g: Value) -> Value:
    return (g * (y.size.to_float() / x.size.to_float())).op("Expand", x.shape)


def _each(kinds: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(kinds.split(), rule)


# For any float operand.
_ANY: dict[str, Rule] = {
    **_each("Add Sum Expand", lambda s: s.unbroadcast(s.g)),
    **_each("Min Max Clip", _chosen),
    **_each("ScatterND ScatterElements", moves.scattered),
    "Sub": lambda s: -s.unbroadcast(s.g) if s.i else s.unbroadcast(s.g),
    "Mean": lambda s: s.unbroadcast(s.g) / float(len(s.inputs)),
    "Mul": lambda s: s.unbroadcast(s.g * s.inputs[1 - s.i]),
    "Div": _div,
    "Pow": _pow,
    "PRelu": lambda s: s.unbroadcast(
        s.g * s.inputs[0].op("Min", 0.0) if s.i else _leaky(s, s.inputs[1])
    ),
    "Where": lambda s: s.unbroadcast(
        _where(s.inputs[0] if s.i == 1 else s.inputs[0].op("Not"), s.g)
    ),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Concat": moves.concat,
}

# For the first operand alone.
_FIRST: dict[str, Rule] = {
    **_each("Identity Cast CastLike Dropout", lambda s: s.g),
    "Neg": lambda s: -s.g,
    "Abs": lambda s: s.g * s.x.op("Sign"),
    "Reciprocal": lambda s: -s.g * (s.y * s.y).finite(),
    "Sqrt": lambda s: s.g * (s.y.inverse() * 0.5),
    "Log": lambda s: s.g * s.x.inverse(),
    "Exp": lambda s: (s.g * s.y).finite(),
    "Erf": lambda s: s.g * (math.log(2 / math.sqrt(math.pi)) - s.x * s.x).op("Exp"),
    "Sin": lambda s: s.g * s.x.op("Cos"),
    "Cos": lambda s: -s.g * s.x.op("Sin"),
    "Tan": lambda s: s.g * (s.y * s.y + 1.0),
    "Asin": lambda s: s.g * (1.0 - s.x * s.x).op("Sqrt").inverse(),
    "Acos": lambda s: -s.g * (1.0 - s.x * s.x).op("Sqrt").inverse(),
    "Atan": lambda s: (s.g / (s.x * s.x + 1.0)).finite(),
    "Sinh": lambda s: s.g * s.x.op("Cosh"),
    "Cosh": lambda s: s.g * s.x.op("Sinh"),
    "Tanh": lambda s: s.g * (1.0 - s.y * s.y),
    "Asinh": lambda s: s.g / s.y.op("Cosh"),
    "Acosh": lambda s: s.g * s.y.op("Sinh").inverse(),
    "Atanh": lambda s: s.g * (1.0 - s.x * s.x).inverse(),
    "Relu": lambda s: _where(s.y.op("Greater", 0.0), s.g),
    "LeakyRelu": lambda s: _leaky(s, s.get("alpha", 0.01)),
    "Sigmoid": lambda s: s.g * s.y * (1.0 - s.y),
    "Softplus": lambda s: s.g * s.x.op("Sigmoid"),
    **_each("ThresholdedRelu Shrink", lambda s: s.g * s.y.op("Sign").op("Abs")),
    **_each("Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid Softsign", _by_difference),
    **{f"com.microsoft.{k}Gelu": _by_difference for k in ("", "Fast", "Quick", "Bias")},
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    **_each("LayerNormalization RMSNormalization SimplifiedLayerNormalization", _layer_norm),
    **_each("InstanceNormalization GroupNormalization", _group_norm),
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    **_each("ReduceMean GlobalAveragePool", _reduction(_mean)),
    **_each("ReduceMax ReduceMin GlobalMaxPool", _reduction(_extreme)),
    "ReduceSum": _reduction(lambda x, y, g: g.op("Expand", x.shape)),
    "ReduceSumSquare": _reduction(lambda x, y, g: x * (g * 2.0)),
    "ReduceL1": _reduction(lambda x, y, g: x.op("Sign") * g),
    "ReduceL2": _reduction(lambda x, y, g: x * (g * y.inverse())),
    "ReduceProd": _reduction(lambda x, y, g: x.inverse() * (g * y)),
    "ReduceLogSum": _reduction(lambda x, y, g: (g * (-y).op("Exp")).op("Expand", x.shape)),
    "ReduceLogSumExp": _reduction(lambda x, y, g: (x - y).op("Exp").finite() * g),
    "CumSum": lambda s: s.again(s.g, reverse=1 - s.get("reverse", 0)),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "AveragePool": windows.average_pool,
    "MaxPool": windows.max_pool,
    "Resize": windows.resize,
    "STFT": windows.stft,
    "DFT": windows.dft,
    **_each("Reshape Flatten Squeeze Unsqueeze", lambda s: s.g.reshape(s.x.shape)),
    **_each("Slice Gather GatherElements GatherND Tile Compress", moves.moved),
    **_each("Trilu ReverseSequence", lambda s: s.again(s.g)),
    **_each("DepthToSpace SpaceToDepth", moves.shuffled),
    "Split": lambda s: s.writer.op("Concat", *s.gradients, axis=s.get("axis", 0)),
    "Transpose": moves.transpose,
    "Pad": moves.pad,
}


def rule_for(kind: str, operand: int) -> Rule | None:
    return _ANY.get(kind) or (None if operand else _FIRST.get(kind))
