"""The backward pass, against differences of the forward pass on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from calibrant.onnx.fold import load
from calibrant.onnx.gradients import GradientError, Gradients, Output


def noise(*shape, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).normal(size=shape))


def build(body, feed, opset=18, outputs="y", sizes="fixed", **constants):
    """`sizes` is what the model tells of its inputs: their sizes, their "ranks" or "nothing"."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g () => () {{ {body} }}'
    )
    for name, array in feed.items():
        shape = {"fixed": array.shape, "ranks": ["n"] * array.ndim, "nothing": None}[sizes]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, values in constants.items():
        array = np.asarray(values)
        array = np.float32(array) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def gradients_of(model, feed, wanted, power=1.0, seed=0):
    gradients = Gradients(load(model), dict.fromkeys(wanted.split()), {"y": Output(power)})
    return gradients.run(feed, seed), sorted(gradients.fallbacks.values())


def energy(array):
    return np.square(array, dtype=np.float64).sum()


def case(body, *shapes, opset=18, within=None, ranked=False, **constants):
    """The inputs are a, b and c. `within` bounds them. If `ranked`, the rule needs their ranks."""
    feed = {name: noise(*shape, seed=ord(name)) for name, shape in zip("abc", shapes, strict=False)}
    if within:
        feed = {n: np.float32(np.interp(np.tanh(x), (-1, 1), within)) for n, x in feed.items()}
    body = body if body.startswith(("t", "y")) else f"y = {body}"
    return pytest.param(body, feed, opset, ranked, constants, id=f"{body} {shapes} {opset}")


M, IMAGE = (3, 5), (2, 4, 7, 6)
ANYWHERE = """Identity Neg Abs Exp Erf Sin Cos Atan Sinh Cosh Tanh Asinh Relu LeakyRelu Sigmoid
    Softplus ThresholdedRelu Shrink Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid Softsign
    Softmax LogSoftmax Softmax<axis=0> LogSoftmax<axis=0> LeakyRelu<alpha=0.3> Dropout Transpose
    Flatten<axis=0> Cast<to=1> Trilu Trilu<upper=0> LpNormalization LpNormalization<p=1,axis=0>
    Gelu<approximate="tanh"> com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.QuickGelu"""
REDUCTIONS = "Mean Max Min Sum SumSquare L1 L2 Prod LogSum LogSumExp"
SLIDES = [
    "strides=[1,1]",
    "pads=[1,1,1,1]",
    "strides=[2,2], pads=[1,1,1,1]",
    "strides=[2,3], pads=[0,1,2,0]",
    'strides=[2,2], auto_pad="SAME_UPPER"',
    'strides=[2,2], auto_pad="SAME_LOWER"',
    'strides=[3,2], auto_pad="VALID"',
    "dilations=[2,1], pads=[2,0,1,1]",
]
BROADCASTS = [(M, M), ((2, 1, 5), (3, 1)), ((), M), ((1, 1, 5), (5,))]
PRODUCTS = [(M, (5, 2)), ((2, *M), (5, 2)), (M, (2, 5, 4)), ((2, 1, *M), (1, 4, 5, 2))]
CASES = [
    *(case(f"{op}(a)", M, opset=24) for op in ANYWHERE.split()),
    *(case(f"{op}(a)", M, within=(-0.8, 0.8)) for op in ("Tan", "Asin", "Acos", "Atanh")),
    *(case(f"{op}(a)", M, within=(1.2, 3)) for op in ("Sqrt", "Log", "Reciprocal", "Acosh")),
    *(
        case(f"{op}(a, b)", *shapes, within=(0.5, 2))
        for op in ("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean")
        for shapes in BROADCASTS
    ),
    *(case(f"{op}(a, b)", *shapes) for op in ("Min", "Max") for shapes in BROADCASTS),
    *(case("Pow(a, e)", M, e=e) for e in (2.0, 3.0, 4.0, 2)),
    case("Mul(a, a)", M),
    case("PRelu(a, b)", M, (5,)),
    case("Clip(a, low, high)", M, low=-0.5, high=0.7),
    case("Clip(a, b)", M, ()),
    case("Clip(a, , high)", M, high=0.7, opset=11),
    case("Where(k, a, b)", (3, 1), (5,), k=noise(2, 3, 5) > 0),
    case("CastLike(a, k)", M, k=1.0),
    case("com.microsoft.BiasGelu(a, k)", M, k=noise(5)),
    *(case("MatMul(a, b)", *shapes) for shapes in PRODUCTS),
    *(case("MatMul(a, b)", *s, ranked=True) for s in [((5,), (2, 5, 3)), (M, (5,)), ((5,), (5,))]),
    case("t = Transpose(w) y = MatMul(a, t)", (2, 3, 40), w=noise(30, 40)),
    case("t = Transpose(w) y = Gemm<transB=1>(a, t)", (3, 30), w=noise(30, 40)),
    case("Gemm<alpha=0.5, beta=2.0>(a, b, c)", M, (5, 2), (2,)),
    case("Gemm<transA=1>(a, b)", M, (3, 2)),
    case("Gemm<transB=1>(a, b)", M, (2, 5)),
    case("Gemm<transA=1, transB=1>(a, b)", M, (2, 3)),
    case('Einsum<equation="bij, bkj -> bik">(a, b)', (2, *M), (2, 4, 5)),
    case('Einsum<equation="...ij,jk">(a, b)', (2, *M), (5, 4)),
    case('Einsum<equation="ij,k->ki">(a, b)', M, (4,)),
    *(case(f"LayerNormalization{t}(a, k, k)", M, k=noise(5), opset=17) for t in ("", "<axis=-1>")),
    case("LayerNormalization<axis=1, epsilon=0.5>(a, k)", (2, *M), k=noise(*M), ranked=True),
    case("RMSNormalization(a, k)", M, k=noise(5), opset=23),
    case("t = SimplifiedLayerNormalization(a, k) y = Tanh(t)", M, k=noise(5), opset=17),
    case("InstanceNormalization(a, k, k)", IMAGE, k=noise(4)),
    case("GroupNormalization<num_groups=2>(a, k, k)", IMAGE, k=noise(4), opset=21, ranked=True),
    case("BatchNormalization(a, k, k, k, v)", IMAGE, k=noise(4), v=noise(4) ** 2, opset=13),
    case("MeanVarianceNormalization(a)", IMAGE, ranked=True),
    *(
        case(f"Reduce{op}{rest}", (2, *M), within=(0.5, 2), k=[0, -1])
        for op in REDUCTIONS.split()
        for rest in ("(a, k)", "<keepdims=0>(a, k)", "<keepdims=0>(a)")
    ),
    case("ReduceMean<axes=[1], keepdims=0>(a)", (2, *M), opset=11),
    case("Softmax<axis=1>(a)", (2, *M), opset=11, ranked=True),
    *(case(f"CumSum{t}(a, k)", M, k=1) for t in ("", "<reverse=1, exclusive=1>")),
    *(case(f"Global{op}Pool(a)", IMAGE) for op in ("Average", "Max")),
    *(
        case(f"{op}<{slide}, group={group}>(a, w)", IMAGE, w=noise(4, 4 // group, 3, 2))
        for op in ("Conv", "ConvTranspose")
        for slide in SLIDES
        for group in (1, 2, 4)
    ),
    case(
        "Conv<strides=[2], pads=[3,3], group=2>(a, w, k)", (2, 4, 9), w=noise(6, 2, 2), k=noise(6)
    ),
    case("Conv<strides=[1,2,2]>(a, w)", (1, 2, 4, 5, 6), w=noise(3, 2, 2, 2, 2)),
    case("Conv<strides=[2,2]>(a, w)", IMAGE, w=noise(3, 4, 1, 1)),
    case("ConvTranspose<strides=[3], output_padding=[2]>(a, w)", (2, 4, 5), w=noise(4, 2, 3)),
    case("ConvTranspose<strides=[2], output_shape=[10]>(a, w)", (2, 4, 5), w=noise(4, 2, 3)),
    *(
        case(f"{op}Pool<kernel_shape=[3,2], {slide}>(a)", IMAGE, opset=19)
        for op in ("Average", "Max")
        for slide in [*SLIDES, "strides=[3,3], ceil_mode=1"]
    ),
    case(
        "AveragePool<kernel_shape=[3],strides=[2],pads=[1,1],count_include_pad=1,ceil_mode=1>(a)",
        (2, 3, 8),
    ),
    *(
        case(
            f'Resize<mode="{mode}", coordinate_transformation_mode="{grid}">(a, , {to})',
            IMAGE,
            ranked=True,
            k=[1, 1, 2, 0.7],
            n=[2, 4, 5, 9],
        )
        for mode in ("nearest", "linear", "cubic")
        for grid in ("half_pixel", "align_corners", "asymmetric")
        for to in ("k", ", n")
    ),
    case('Resize<mode="linear", antialias=1, axes=[3,2]>(a, , , n)', IMAGE, n=[3, 4], ranked=True),
    *(
        case(f'Pad<mode="{m}">(a, k, v)', M, k=[1, 2, 0, 1], v=3.0)
        for m in ("constant", "reflect", "edge")
    ),
    case("Pad(a, k, , n)", M, k=[2, -1], n=[-1]),
    case("Concat<axis=-1>(a, k, b, a)", M, (3, 2), k=noise(3, 1)),
    case("t, u, v = Split<axis=1>(a, k) y = Mul(t, v)", M, k=[2, 1, 2]),
    case("Slice(a, i, j, k, n)", M, i=[-1], j=[0], k=[1], n=[-2]),
    case("Slice(a, i, j)", M, i=[1, -4], j=[99, -1]),
    case("Slice(a, i, j, k)", M, i=[1], j=[3], k=[-1]),
    *(case("Gather<axis=1>(a, k)", M, k=k) for k in (-1, [[0, 1], [1, -1]])),
    case("GatherElements<axis=1>(a, k)", M, k=[[0, 0], [1, 4], [2, -1]]),
    case("GatherND(a, k)", M, k=[[0, 1], [2, 2], [0, 1]]),
    case("Compress<axis=0>(a, k)", M, k=[True, False, True]),
    *(case(f"ScatterND{t}(a, k, b)", M, (2, 5), k=[[2], [0]]) for t in ("", '<reduction="add">')),
    case("ScatterElements<axis=1>(a, k, b)", M, (3, 1), k=[[2], [0], [4]]),
    case("Expand(a, k)", (3, 1), k=[2, 1, 4]),
    case("Tile(a, k)", M, k=[2, 3]),
    case("Transpose<perm=[1,3,0,2]>(a)", IMAGE),
    case("t = Reshape(a, k) u = Unsqueeze(t, n) y = Squeeze(u, n)", M, k=[5, -1], n=[1]),
    case("ReverseSequence(a, k)", M, k=[1, 2, 3, 3, 2]),
    *(case(f'DepthToSpace<blocksize=2, mode="{m}">(a)', (2, 8, 3, 2)) for m in ("DCR", "CRD")),
    case("SpaceToDepth<blocksize=2>(a)", (2, 3, 4, 6)),
    case("CenterCropPad(a, k)", M, k=[5, 3], ranked=True),
    case("DFT<onesided=1>(a)", (2, 8, 1)),
    case("DFT<inverse=1>(a, , k)", (2, 4, 3, 2), k=1, opset=20),
    *(case("DFT(a, n)", (2, 3, 6, 1), n=n, opset=20) for n in (4, 8)),
    case("STFT(a, k, w)", (2, 30, 1), k=3, w=noise(8), ranked=True),
    case("STFT<onesided=0>(a, k, , n)", (2, 30, 1), k=4, n=8, ranked=True),
    case(
        "Attention<is_causal=1>(a, b, c)",
        (2, 4, 3, 8),
        (2, 2, 3, 8),
        (2, 2, 3, 8),
        opset=23,
        ranked=True,
    ),
    case(
        "Attention<q_num_heads=2, kv_num_heads=2>(a, b, c, k)",
        *[(2, 3, 8)] * 3,
        k=np.tri(3) > 0,
        opset=24,
        ranked=True,
    ),
    case(
        "RotaryEmbedding(a, u, v)",
        (2, 2, 3, 8),
        u=noise(2, 3, 4),
        v=noise(2, 3, 4, seed=1),
        opset=23,
        ranked=True,
    ),
]


@pytest.mark.parametrize(("body", "feed", "opset", "ranked", "constants"), CASES)
def test_a_rule_agrees_with_differences(body, feed, opset, ranked, constants):
    feed = {name: np.asarray(x) for name, x in feed.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    plain = build(body, feed, opset, **constants)
    session = onnxruntime.InferenceSession(plain.SerializeToString(), options)

    def slope(name, direction, step=2e-3):
        ends = [feed | {name: np.asarray(feed[name] + h * direction)} for h in (step, -step)]
        above, below = (session.run(None, end)[0] for end in ends)
        return (np.float64(above) - below) / (2 * step)

    for sizes in ("fixed", "ranks") if ranked else ("fixed", "ranks", "nothing"):
        model = build(body, feed, opset, sizes=sizes, **constants)
        found, fallbacks = gradients_of(model, feed, " ".join([*feed, "y"]))
        assert not fallbacks
        for name, x in feed.items():
            assert found[name].shape == x.shape
            for seed in range(3):
                direction = noise(*x.shape, seed=seed)
                terms = found["y"] * slope(name, direction)
                error = abs((found[name] * direction).sum() - terms.sum())
                assert error <= 0.02 * np.sqrt(energy(terms)) + 1e-4, (sizes, name)


@pytest.mark.parametrize("shape", [(7,), (3, 65521), (300, 500)])
def test_a_seed_is_signs_that_weigh_one_over_the_power(shape):
    feed = {"a": noise(*shape)}
    model = build("y = Identity(a)", feed, sizes="ranks")
    seed = gradients_of(model, feed, "a", power=4.0)[0]["a"]
    np.testing.assert_allclose(abs(seed), (4 * seed.size) ** -0.5, rtol=1e-5)
    assert abs(np.sign(seed).sum()) < 4 * seed.size**0.5


def test_only_the_seed_changes_the_result():
    feed = {"a": noise(4, 50)}
    gradients = Gradients(load(build("y = Tanh(a)", feed)), {"a": None}, {"y": Output(1.0)})
    first, other, again = (gradients.run(feed, seed)["a"] for seed in (1, 2, 1))
    assert (first == again).all() and (first != other).any()


def test_the_gains_through_several_outputs_add():
    feed = {"a": noise(100, 100)}
    model = load(build("y = Identity(a) z = Neg(a)", feed, outputs="y z"))
    found = Gradients(model, {"a": None}, {"y": Output(1.0), "z": Output(0.5)}).run(feed, 0)
    assert energy(found["a"]) == pytest.approx(3, rel=0.03)


def test_the_offset_of_logits_has_no_gain():
    feed = {"a": noise(8, 500), "b": noise(8, 1)}
    model = load(build("y = Add(a, b)", feed))
    found = Gradients(model, dict.fromkeys(feed), {"y": Output(1.0, centred=True)}).run(feed, 0)
    assert energy(found["a"]) == pytest.approx(1, rel=0.01) and energy(found["b"]) < 1e-9


@pytest.mark.parametrize(("readers", "factor"), [(None, 5), (["t"], 2), (["u", "y"], 3), ([], 0)])
def test_only_the_named_readers_count(readers, factor):
    feed = {"a": noise(*M)}
    model = load(build("t = Add(a, a) u = Mul(a, k) y = Add(t, u)", feed, k=3.0))
    found = Gradients(model, {"a": readers, "y": None}, {"y": Output(1.0)}).run(feed, 0)
    np.testing.assert_allclose(found["a"], factor * found["y"], rtol=1e-6)


def test_sizes_may_change_between_runs_and_with_them_what_is_broadcast():
    model = load(build("y = Add(a, b)", {"a": noise(*M), "b": noise(*M)}, sizes="ranks"))
    gradients = Gradients(model, {"b": None, "y": None}, {"y": Output(1.0)})
    for shape, axes in [((4, 6), ()), ((1, 6), 0), ((4, 1), 1)]:
        found = gradients.run({"a": noise(4, 6), "b": noise(*shape)}, 0)
        np.testing.assert_allclose(found["b"], found["y"].sum(axes, keepdims=True), atol=1e-6)


BRANCHES = """then_branch = p () => (float[] u) { u = Neg(t) },
    else_branch = q () => (float[] v) { v = Abs(t) }"""


@pytest.mark.parametrize(
    ("rest", "op"),
    [
        ("u = ArgMax(t) y = Cast<to=1>(u)", "ArgMax"),
        ("y, u = TopK(t, n)", "TopK"),
        ("u = Cast<to=7>(t) y = Cast<to=1>(u)", "Cast"),
        ("u = Less(t, k) y = Cast<to=1>(u)", "Less"),
        ("y = Round(t)", "Round"),
        (f"y = If<{BRANCHES}>(yes)", "If"),
        ("y = com.microsoft.Inverse(t)", "com.microsoft.Inverse"),
        ('y = Einsum<equation="ii->i">(t)', "Einsum"),
    ],
)
def test_what_an_op_with_no_rule_reads_is_an_output(rest, op):
    feed = {"a": noise(6, 6)}
    model = build(f"t = Mul(a, k) {rest}", feed, k=3.0, n=[2], yes=True)
    found, fallbacks = gradients_of(model, feed, "a")
    assert fallbacks == [op]
    assert energy(found["a"]) == pytest.approx(1 / np.mean(feed["a"] ** 2), rel=1e-4)


def test_an_output_of_integers_counts():
    feed = {"a": np.full(M, 2, np.float32)}
    found = Gradients(load(build("y = ArgMax(a)", feed)), {"a": None}, {}).run(feed, 0)
    assert energy(found["a"]) == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    "body",
    [
        "t = Shape(b) y = Reshape(a, t)",
        "y = CastLike(a, b)",
        "t = Less(b, a) u = Not(t) y = Where(u, a, a)",
        "t = IsNaN(b) u = Cast<to=1>(t) y = Add(a, u)",
        "t = ArgMax(b) y = Neg(a)",
    ],
)
def test_shapes_guards_and_dead_ends_pass_nothing(body):
    feed = {"a": noise(*M), "b": noise(*M, seed=1)}
    found, fallbacks = gradients_of(build(body, feed), feed, "a b")
    assert not fallbacks and found["b"].shape == M and not found["b"].any()
    assert energy(found["a"]) == pytest.approx(1)


@pytest.mark.parametrize("masked", [-np.inf, -3e38])
def test_a_mask_passes_nothing_even_over_a_whole_row(masked):
    feed = {"a": noise(4, 4), "b": np.float32(np.where(np.tri(4, k=-1), 0, masked))}
    body = "t = Add(a, b) u = Softmax(t) v = IsNaN(u) y = Where(v, k, u)"
    found = gradients_of(build(body, feed, k=0.0), feed, "a b")[0]["a"]
    assert np.isfinite(found).all() and found.any() and not np.triu(found)[1:].any()


def test_the_magnitude_of_silence_has_a_gradient():
    feed = {"a": np.float32([0, 2])}
    found = gradients_of(build("t = Mul(a, a) y = Sqrt(t)", feed), feed, "a")[0]["a"]
    assert abs(found) == pytest.approx([0, 0.5**0.5])


def test_float16_does_not_underflow():
    feed = {"a": np.float16(noise(4, 600))}
    body = "t = Mul(a, k) u = Cast<to=1>(t) v = Cast<to=10>(u) y = Mul(v, k)"
    found = gradients_of(build(body, feed, k=np.full(600, 2**-14, np.float16)), feed, "a")[0]
    assert energy(found["a"]) == pytest.approx(2**-56, rel=1e-4, abs=0)


def test_an_optional_input_may_be_left_out():
    feed = {"a": noise(*M)}
    model = build("y = Neg(a) z = OptionalHasElement(o)", feed, outputs="y z")
    kind = onnx.helper.make_optional_type_proto(model.graph.input[0].type)
    model.graph.input.append(onnx.helper.make_value_info("o", kind))
    assert energy(gradients_of(model, feed, "a")[0]["a"]) == pytest.approx(1)


def test_a_pass_that_cannot_be_had_says_why():
    feed = {"a": np.float32([-1, 1])}
    with pytest.raises(GradientError, match=r"cannot build .*Nonesuch"):
        gradients_of(build("y = com.microsoft.Nonesuch(a)", feed), feed, "a")
    with pytest.raises(GradientError, match="cannot run"):
        gradients_of(build("y = Neg(a)", feed), {"a": noise(3)}, "a")
    with pytest.raises(GradientError, match='"a" holds NaN'):
        gradients_of(build("t = Sqrt(a) y = Mul(t, a)", feed), feed, "a")
