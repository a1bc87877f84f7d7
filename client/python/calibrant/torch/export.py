"""A model's ONNX export, and programs whose names are confirmed against it by value."""

import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from calibrant import InvalidError
from calibrant.onnx import fold
from calibrant.onnx.gradients.backward import operands_of, telling_nodes
from calibrant.onnx.graph import OTHER, activations_of, describe, find_linear_layers
from calibrant.onnx.model import DRAWS, Array, Model
from calibrant.onnx.session import Session
from calibrant.torch import calls, convert, isolate
from calibrant.torch.calls import Call
from calibrant.torch.program import Graphs, Program, descendants

# Far above the error of TF32 or of half precision, and far below that of a wrong tensor.
_TOLERANCE = 0.03
# How far a model's outputs may be from its export's, on the host and where TF32 may be in use.
_DRIFT, _DRIFT_ON_DEVICE = 1e-3, 1e-2
_STEPPED = ("Round", "Floor", "Ceil", "Sign", "Hardmax")


def _error(value: Tensor, expected: Array) -> float:
    """The norm of the difference, as a share of that of `expected`."""
    if value.shape != expected.shape:
        return math.inf
    ours, theirs = value.cpu().double().numpy(), expected.astype(np.float64)
    # Masks are -inf on one side and the lowest float on the other, and would hide all else.
    plain = np.abs(ours) < 1e30
    if not np.array_equal(plain, np.abs(theirs) < 1e30):
        return math.inf
    error, size = np.linalg.norm(ours[plain] - theirs[plain]), np.linalg.norm(theirs[plain])
    return float(max(error - 1e-6 * plain.sum() ** 0.5, 0) / (size + 1e-30))


class Export:
    """`graph` is the solver's. `activations` and `weights` compute its float tensors."""

    def __init__(self, model: nn.Module, example: Any, options: Mapping[str, Any]) -> None:
        self.model, self.given, self._options = model, example, options
        try:
            with isolate.as_deployed(model):
                call = self._copy(calls.as_call(example))
                self._onnx, call = convert.convert(model, call, options)
            assert self._onnx.exported_program is not None
            self._exported = self._onnx.exported_program
            proto = self._onnx.model_proto
            folded = fold.load(proto)
            with isolate.as_exported(isolate.devices_of(model)):
                self._read_signature(call, [value.name for value in proto.graph.input])
                self._read_graphs(proto, folded)
                self._confirm(folded, self.example_inputs)
            self._outputs = self.program([], results=self.results)
            # A model that draws numbers differs from its export from the start.
            self._own_drift = self._drift(self.example_inputs)
        except Exception as error:
            raise convert.explain(error) from error

    def _copy(self, value: Any) -> Any:
        """Fresh tensors, since the exporter takes two that are one object for the same input."""
        devices = isolate.devices_of(self.model)
        device = devices.pop() if len(devices) == 1 else None

        def copy(x: Tensor) -> Tensor:
            # A tensor on the host beside others on a device, such as of lengths, is meant to be.
            is_mixed = len({t.device for t in tree_leaves(value) if isinstance(t, Tensor)}) > 1
            return isolate.widened(x.detach()).to(None if is_mixed else device, copy=True)

        return tree_map_only(Tensor, copy, value)

    def again(self) -> "Export":
        """The export of the model as it is now."""
        return Export(self.model, self.given, self._options)

    def run_live(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Any]:
        """The tensors that the model itself was given for these inputs, and what it returned."""
        with (
            isolate.as_deployed(self.model),
            torch.compiler.set_stance("force_eager"),
            isolate.without_collectives(),
        ):
            given = self._copy({n: x.to(self._dtype_of(n)) for n, x in inputs.items()})
            args, kwargs = self.call_of(given)
            return given, self.model(*args, **kwargs)

    def _drift(self, inputs: Mapping[str, Tensor]) -> float:
        live, ours = (
            [x for x in tree_leaves(outputs) if isinstance(x, Tensor)]
            for outputs in (self.run_live(inputs)[1], self.run(self._outputs, inputs, None))
        )
        if len(live) != len(ours):
            return math.inf
        pairs = zip(ours, live, strict=True)
        return max((_error(a, b.cpu().double().numpy()) for a, b in pairs), default=0)

    def is_current(self, inputs: Mapping[str, Tensor]) -> bool:
        """Whether it still computes what the model does. This waits for the model's device."""
        on_host = all(device.type == "cpu" for device in isolate.devices_of(self.model))
        drift = _DRIFT if on_host else _DRIFT_ON_DEVICE
        return self._drift(inputs) <= max(drift, 4 * self._own_drift)

    def checksum(self) -> list[float]:
        """Changes with the weights."""
        with isolate.unseen():
            return [x.float().nansum().item() for x in self._live_state().values()]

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
        self._call = tree_map_only(Tensor, lambda _: _Input(next(names)), call)
        self._example = calls.named(self.model, self._call)
        values = [x for x in tree_leaves(call) if isinstance(x, Tensor)]
        self.example_inputs = dict(zip(input_names, values, strict=True))
        # A trainer drops what the model does not read, such as a tokenizer's token types.
        self.used_inputs = {
            name
            for name, node in self._inputs.items()
            if any(
                not str(user.target).startswith(("aten.sym_", "aten._assert"))
                for user in node.users
            )
        }

    def _read_graphs(self, proto: Any, folded: Model) -> None:
        self.graph = describe(folded)
        sources = {name: {name} for name in self._state}
        for recipe in folded.recipes:
            if found := {source for name in recipe.inputs for source in sources.get(name, ())}:
                sources |= dict.fromkeys(recipe.outputs, found)
        live = set(sources)
        # A weight that is transposed loses its name, which is what llama.cpp knows a layer by.
        for op in self.graph["ops"]:
            if op["op"] == "MatMul" and len(found := sources.get(op["inputs"][1], set())) == 1:
                op["attrs"] = {"parameter": min(found)}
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
        feed = self.feed_of(inputs)
        results = [name for name in graphs.activations if name not in feed]
        expected = Session(folded, results).run(feed) | feed | folded.constants
        random = [n for n, op in graphs.folded.items() if op.op_type.startswith(DRAWS)]
        unsure = descendants(folded.graph.node, random)
        weights = [name for name, entry in self.graph["tensors"].items() if entry.get("weight")]
        wanted = [*(n for n in graphs.activations if expected[n].dtype.kind == "f"), *weights]

        def confirmed(trust_ops: bool) -> set[str]:
            names = set()

            def check(name: str, value: Tensor) -> Tensor:
                error = _error(value, expected[name])
                if value.shape != expected[name].shape or (
                    error > _TOLERANCE and name not in unsure
                ):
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
        self.activations = self.program(filter(good.__contains__, graphs.activations))
        # Weights are observed without a batch.
        alone = replace(graphs, sources=set(self._state))
        self.weights = Program(alone, filter(good.__contains__, weights), trust_ops=self.trust_ops)

    def program(self, wanted: Iterable[str], **options: Any) -> Program:
        return Program(self.graphs, wanted, trust_ops=self.trust_ops, **options)

    def inputs_of(self, call: Call) -> dict[str, Tensor]:
        """ONNX's inputs in a call of the model. Arguments that the example lacked are left out."""
        arguments, inputs = calls.completed(self.model, call), dict(self.example_inputs)
        for argument, example in self._example.items():
            is_unused = isinstance(example, _Input) and example.name not in self.used_inputs
            if is_unused and arguments.get(argument) is None:
                continue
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

    def call_of(self, inputs: Mapping[str, Tensor]) -> Call:
        call: Call = tree_map_only(_Input, lambda part: inputs.get(part.name), self._call)
        return call

    def _dtype_of(self, name: str) -> torch.dtype:
        dtype: torch.dtype = self._inputs[name].meta["val"].dtype
        return dtype

    def feed_of(self, inputs: Mapping[str, Tensor]) -> dict[str, Array]:
        return {name: x.to("cpu", self._dtype_of(name)).numpy() for name, x in inputs.items()}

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
                state[name] = x.to(device, self._dtype_of(name), non_blocking=True)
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

    def as_module(self) -> tuple[fx.GraphModule, dict[str, fx.Node]]:
        """PyTorch's graph on the host with the current weights, and its nodes by ONNX's names."""
        # It shares the model's tensors, and ONNX's graph holds them fixed.
        for spec in self._exported.graph_signature.output_specs:
            if spec.kind.name.endswith("_MUTATION"):
                raise InvalidError(
                    f'in eval mode the model changes "{spec.target}" in place. '
                    "Change a copy, and pass any state in and out"
                )
        module = self._exported.module(check_guards=False)
        own = {n.target if isinstance(n.target, str) else n.name: n for n in module.graph.nodes}
        state = self._live_state()
        for name in state.keys() & own.keys():
            owner, _, key = name.rpartition(".")
            delattr(part := module.get_submodule(owner), key)
            part.register_buffer(key, state[name].cpu())
        for node in module.graph.nodes:
            node.kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), node.kwargs)
        keys = {name: name if name in state else n.name for name, n in self.graphs.nodes.items()}
        nodes = {name: own[key] for name, key in keys.items() if key in own}
        return fx.GraphModule(module, module.graph), nodes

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
