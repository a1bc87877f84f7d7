"""A model's ONNX export, and programs whose names are confirmed against it by value."""

import inspect
import logging
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from calibrant.onnx import fold
from calibrant.onnx.gradients.backward import operands_of, telling_nodes
from calibrant.onnx.graph import OTHER, activations_of, describe, find_linear_layers
from calibrant.onnx.model import Array, Model
from calibrant.onnx.session import Session
from calibrant.torch import isolate
from calibrant.torch.hook import Call
from calibrant.torch.program import Graphs, Program, descendants

# Far above the error of TF32 or of half precision, and far below that of a wrong tensor.
_TOLERANCE = 0.03
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_STEPPED = ("Round", "Floor", "Ceil", "Sign", "Hardmax")


def _as_call(example: Any) -> Call:
    if isinstance(example, Mapping):
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


def _variants(call: Call, options: Mapping[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    """What to try exporting: from as many dynamic sizes as the model allows to none."""
    if "dynamic_shapes" in options:
        yield call, dict(options)
        return
    # The exporter takes a size of 1 for a constant.
    doubled = tree_map_only(Tensor, lambda x: torch.cat((x, x)) if x.shape[:1] == (1,) else x, call)
    for n_dynamic in (32, 1):
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for x in tree_leaves(doubled):
            if isinstance(x, Tensor):
                axes = [d for d in range(min(x.ndim, n_dynamic)) if d != 1 or x.ndim < 4]
                shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        yield doubled, {**options, "dynamic_shapes": shapes}
    yield call, dict(options)


@contextmanager
def _quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def _convert(
    model: nn.Module, call: Call, options: Mapping[str, Any]
) -> tuple[torch.onnx.ONNXProgram, Call]:
    for variant, settings in _variants(call, options):
        try:
            shapes = settings.get("dynamic_shapes")
            if isinstance(shapes, torch.export.ShapesCollection):
                settings["dynamic_shapes"] = shapes.dynamic_shapes(model, *variant)  # type: ignore[no-untyped-call]
            # The exporter's optimizer can give two folded BatchNorms one bias.
            settings |= {"dynamo": True, "optimize": False, "verbose": False}
            program = torch.onnx.export(model, variant[0], kwargs=variant[1], **settings)
        except Exception as error:
            failure = error
        else:
            assert program is not None
            return program, variant
    raise failure.__cause__ or failure


def _agrees(value: Tensor, expected: Array, is_random: bool) -> bool:
    if value.shape != expected.shape or is_random:
        return value.shape == expected.shape
    ours, theirs = value.cpu().double().numpy(), expected.astype(np.float64)
    # Masks are -inf on one side and the lowest float on the other, and would hide all else.
    plain = (np.abs(ours) < 1e30) & (np.abs(theirs) < 1e30)
    if not np.array_equal(np.abs(ours) < 1e30, np.abs(theirs) < 1e30):
        return False
    error, size = np.linalg.norm(ours[plain] - theirs[plain]), np.linalg.norm(theirs[plain])
    return bool(error <= _TOLERANCE * size + 1e-6 * plain.sum() ** 0.5)


class Export:
    """`graph` is the solver's. `activations` and `weights` compute its float tensors."""

    def __init__(self, model: nn.Module, example: Any, options: Mapping[str, Any]) -> None:
        self.model = model
        self._signature = inspect.signature(model.forward)
        with isolate.as_exported(isolate.devices_of(model)):
            # Fresh tensors, since the exporter takes two that are one object for the same input.
            call = tree_map_only(Tensor, lambda x: x.detach().clone(), _as_call(example))
            with isolate.in_eval_mode(model), _quietly():
                self._onnx, call = _convert(model, call, options)
            assert self._onnx.exported_program is not None
            self._exported = self._onnx.exported_program
            proto = self._onnx.model_proto
            folded = fold.load(proto)
            self._read_signature(call, [value.name for value in proto.graph.input])
            self._read_graphs(proto, folded)
            self._confirm(folded, self.inputs_of(call))

    def _named(self, call: Call) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for name, value in self._signature.bind_partial(*call[0], **call[1]).arguments.items():
            is_rest = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            arguments |= value if is_rest else {name: value}
        return arguments

    def _read_signature(self, call: Call, input_names: Sequence[str]) -> None:
        nodes = {node.name: node for node in self._exported.graph.nodes}
        specs = self._exported.graph_signature.input_specs
        given = [nodes[spec.arg.name] for spec in specs if spec.kind == InputKind.USER_INPUT]
        tensors = [node for node in given if isinstance(node.meta.get("val"), Tensor)]
        if len(tensors) != len(input_names):
            raise ValueError("the exported model has inputs that are not tensors")
        self._inputs = dict(zip(input_names, tensors, strict=True))
        self._state = {str(spec.target): nodes[spec.arg.name] for spec in specs if spec.target}
        # The tensors that each argument holds, as the names of ONNX's inputs.
        names = iter(input_names)
        self._example = self._named(tree_map_only(Tensor, lambda _: _Input(next(names)), call))

    def _read_graphs(self, proto: Any, folded: Model) -> None:
        self.graph = describe(folded)
        live = set(self._state)
        for recipe in folded.recipes:
            if not live.isdisjoint(recipe.inputs):
                live.update(recipe.outputs)
        tensors = self.graph["tensors"]
        for name in live & tensors.keys():
            # Its values in the graph would outlast the training.
            if tensors[name].pop("values", None):
                tensors[name]["weight"] = True
        unfolded = {name: node for node in proto.graph.node for name in node.output}
        nodes = {n.name: n for n in self._exported.graph.nodes if n.name in unfolded}
        returned = self._exported.graph.output_node().args[0]
        assert isinstance(returned, Sequence)
        specs = zip(returned, self._exported.graph_signature.output_specs, strict=True)
        self.results = [value for value, spec in specs if spec.kind == OutputKind.USER_OUTPUT]
        outputs = [result for result in self.results if isinstance(result, fx.Node)]
        for value, node in zip(proto.graph.output, outputs, strict=False):
            if node.name not in unfolded and node.op != "placeholder":
                nodes[value.name] = node
        ops = {name: node for node in folded.graph.node for name in node.output}
        for name, (product, i) in find_linear_layers(folded).items():
            ops[name] = helper.make_node("MatMul", [*product.input, ops[name].input[i]], [name])
        self.graphs = Graphs(
            unfolded=unfolded,
            folded=ops,
            fixed=_fixed_constants(proto, folded, live),
            sources={*self._inputs, *self._state},
            activations=dict.fromkeys(activations_of(self.graph)),
            nodes=nodes | self._inputs | self._state,
            device=self._device(),
        )
        # No gradient comes back through an ArgMax or a Round, so what it reads counts as an output.
        self.dead_ends = [
            name
            for node in telling_nodes(folded.graph.node, self.graph["outputs"])
            for i, name in enumerate(operands_of(node))
            if tensors.get(node.output[0], {}).get("dtype") == OTHER
            or (node.op_type in _STEPPED and not i)
        ]

    def _confirm(self, folded: Model, inputs: dict[str, Tensor]) -> None:
        """Keeps the names at which PyTorch computes what ONNX Runtime does."""
        graphs = self.graphs
        feed = {name: x.cpu().numpy() for name, x in inputs.items()}
        results = [name for name in graphs.activations if name not in feed]
        expected = Session(folded, results).run(feed) | feed | folded.constants
        random = [n for n, op in graphs.folded.items() if op.op_type.startswith(_RANDOM)]
        unsure = descendants(folded.graph.node, random)
        weights = [name for name, entry in self.graph["tensors"].items() if entry.get("weight")]
        wanted = [*(n for n in graphs.activations if expected[n].dtype.kind == "f"), *weights]

        def confirmed(trust_ops: bool) -> set[str]:
            names = set()

            def check(name: str, value: Tensor) -> Tensor:
                if not _agrees(value, expected[name], name in unsure):
                    return value
                names.add(name)
                # So that rounding errors do not add up from layer to layer.
                return value.new_tensor(expected[name])

            # What was confirmed before an op failed still holds.
            with suppress(Exception):
                self.run(Program(graphs, wanted, trust_ops=trust_ops), inputs, check)
            return names

        self.trust_ops, good = True, confirmed(True)
        if len(good) < len(wanted) and len(other := confirmed(False)) > len(good):
            self.trust_ops, good = False, other
        self.unconfirmed = [name for name in wanted if name not in good]
        self.activations, self.weights = (
            self.program(filter(good.__contains__, names))
            for names in (graphs.activations, weights)
        )

    def program(self, wanted: Iterable[str], **options: Any) -> Program:
        return Program(self.graphs, wanted, trust_ops=self.trust_ops, **options)

    def inputs_of(self, call: Call) -> dict[str, Tensor]:
        """ONNX's inputs in a call of the model. Arguments that the example lacked are left out."""
        arguments, inputs = self._named(call), {}
        for argument, example in self._example.items():
            if argument not in arguments:
                raise ValueError(f'the call lacks "{argument}", which the example had')
            parts, structure = tree_flatten(example)
            for part, value in zip(
                parts, structure.flatten_up_to(arguments[argument]), strict=True
            ):
                if isinstance(part, _Input):
                    inputs[part.name] = self._checked(argument, part.name, value)
                elif isinstance(value, Tensor) or value != part:
                    raise ValueError(f'"{argument}" was {part!r} in the example, and is no longer')
        return inputs

    def _checked(self, argument: str, name: str, value: Any) -> Tensor:
        sizes = [n if isinstance(n, int) else None for n in self._inputs[name].meta["val"].shape]
        shape = list(value.shape) if isinstance(value, Tensor) else None
        if shape is None or len(shape) != len(sizes) or any(map(_differs, sizes, shape)):
            raise ValueError(f'"{argument}" has the shape {shape}, and the export takes {sizes}')
        assert isinstance(value, Tensor)
        return value.detach()

    def _device(self) -> torch.device:
        devices = [
            node.meta["val"].device for node in (*self._state.values(), *self._inputs.values())
        ]
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))

    def _live_state(self) -> dict[str, Tensor]:
        """Looked up each time, since loading a checkpoint or moving the model may replace them."""
        state = {}
        for name, node in self._state.items():
            try:
                value = operator.attrgetter(name)(self.model)
            except AttributeError:
                value = None
            if not isinstance(value, Tensor):
                value = self._exported.constants[name]
            state[name] = value.detach().to(node.meta["val"].dtype)
        return state

    @contextmanager
    def isolated(
        self, inputs: Mapping[str, Tensor]
    ) -> Iterator[tuple[dict[str, Tensor], torch.device]]:
        """What a program runs on, apart from the job."""
        state = self._live_state()
        devices = {x.device for x in (*state.values(), *inputs.values())}
        device = next((d for d in devices if d.type != "cpu"), torch.device("cpu"))
        with isolate.as_exported(devices):
            for name, x in inputs.items():
                state[name] = x.to(device, self._inputs[name].meta["val"].dtype, non_blocking=True)
            yield {n: x.clone() if x.is_inference() else x for n, x in state.items()}, device

    def run(self, program: Program, inputs: Mapping[str, Tensor], visit: Any) -> list[Any]:
        with self.isolated(inputs) as (sources, device):
            return program.run(sources, device, visit)

    def constants(self) -> dict[str, Array]:
        """The graph's float constants as they are now, and their transposes."""
        tensors = self.graph["tensors"].items()
        found = {
            n: np.float32(t["values"]).reshape(t["shape"]) for n, t in tensors if "values" in t
        }

        def keep(name: str, value: Tensor) -> Tensor:
            found[name] = value.float().cpu().numpy()
            return value

        self.run(self.weights, {}, keep)
        for op in self.graph["ops"]:
            if op["op"] == "Transpose" and op["inputs"][0] in found:
                found[op["outputs"][0]] = found[op["inputs"][0]].transpose(op["attrs"].get("perm"))
        return found

    def outputs_of(self, results: list[Any]) -> Any:
        return self._exported.call_spec.out_spec.unflatten(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        known = self._onnx.model.graph.initializers
        self._onnx.apply_weights({n: x for n, x in self._live_state().items() if n in known})
        self._onnx.save(os.fspath(path))


class _Input:
    def __init__(self, name: str) -> None:
        self.name = name


def _differs(size: int | None, given: int) -> bool:
    return size is not None and size != given


def _fixed_constants(proto: Any, folded: Model, live: set[str]) -> dict[str, Array]:
    """Also those that folding dropped, since a live constant may be computed from them."""
    fixed = {
        t.name: numpy_helper.to_array(t) for t in proto.graph.initializer if t.name not in live
    }
    for recipe in folded.recipes:
        if live.isdisjoint(recipe.outputs):
            fixed.update(zip(recipe.outputs, recipe.compute(), strict=True))
    return fixed
