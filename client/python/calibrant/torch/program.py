"""Computes the tensors of an exported ONNX model in PyTorch, from the live weights.

A value comes from its ONNX op where ops.py has that op, and otherwise from the node of the same
name in the PyTorch graph that the model was converted from. Either kind may read the other.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, fx

from calibrant.onnx.fold import fold_batch_norm
from calibrant.onnx.model import Array, attributes_of, kind_of
from calibrant.torch.ops import OPS

Visit = Callable[[str, Tensor], Tensor]
Uses = Mapping[tuple[str, str], Callable[[Tensor], Tensor]]

_DEVICE, _VISIT = ("device",), ("visit",)


@dataclass
class Graphs:
    """One model in its three forms."""

    unfolded: dict[str, onnx.NodeProto]  # the exporter's ops, by result
    folded: dict[str, onnx.NodeProto]  # the solver's ops, by result
    fixed: dict[str, Array]  # constants that depend on no parameter
    sources: set[str]  # inputs, parameters and buffers
    activations: dict[str, None]  # the solver's float tensors, in order
    nodes: dict[str, fx.Node]  # PyTorch's, by the name of the ONNX value
    device: torch.device  # of the export; a run puts its own in this one's place


class _UnavailableError(Exception):
    pass


class Program:
    """Computes what it can of `wanted`, and `results`. `uses` edits (op's result, operand)."""

    def __init__(
        self,
        graphs: Graphs,
        wanted: Iterable[str],
        *,
        trust_ops: bool = True,
        results: Sequence[Any] = (),
        uses: Uses | None = None,
    ) -> None:
        self._graphs, self._trust_ops, self._uses = graphs, trust_ops, uses or {}
        self._wanted = dict.fromkeys(wanted)
        self._names = {node: name for name, node in graphs.nodes.items()}
        self._norms = {
            name: output
            for output, node in graphs.folded.items()
            if output in graphs.unfolded and graphs.unfolded[output].op_type != node.op_type
            if graphs.unfolded[output].op_type == "BatchNormalization"
            for name in node.input[1:]
        }
        self._steps: dict[Hashable, tuple[Callable[..., Any], Sequence[Hashable]]] = {}
        self._unavailable: set[str] = set()
        self.names = [name for name in self._wanted if self._has(name)]
        self._results = [self._fx_operand(result, None) for result in results]
        last_reader = {key: step for step, (_, keys) in self._steps.items() for key in keys}
        self._frees: dict[Hashable, list[Hashable]] = {step: [] for step in self._steps}
        for key in self._steps.keys() - self._results:
            self._frees[last_reader.get(key, key)].append(key)

    def run(self, sources: Mapping[str, Tensor], device: torch.device, visit: Visit) -> list[Any]:
        """What `visit` returns for each wanted tensor takes that tensor's place."""
        values: dict[Hashable, Any] = {None: None, _DEVICE: device, _VISIT: visit}
        values.update(sources.items())
        for step, (function, keys) in self._steps.items():
            values[step] = function(*[values[key] for key in keys])
            for key in self._frees[step]:
                del values[key]
        return [values[key] for key in self._results]

    def _add(self, key: Hashable, function: Callable[..., Any], *operands: Hashable) -> Hashable:
        self._steps.setdefault(key, (function, operands))
        return key

    def _has(self, name: str) -> bool:
        try:
            self._visited(name)
        except _UnavailableError:
            return False
        return True

    def _visited(self, name: str) -> Hashable:
        raw = self._raw(name)
        if name not in self._wanted:
            return raw
        return self._add(("visited", name), lambda visit, x: visit(name, x), _VISIT, raw)

    def _operand(self, name: str, reader: str | None) -> Hashable:
        if not name:
            return None
        is_activation = name in self._graphs.activations
        if reader is not None and (edit := self._uses.get((reader, name))):
            source = self._visited(name) if is_activation else self._raw(name)
            return self._add(("use", reader, name), edit, source)
        # A constant that is derived from another starts from the original values.
        is_read_by_op = reader in self._graphs.folded
        return self._visited(name) if is_activation or is_read_by_op else self._raw(name)

    def _raw(self, name: str) -> Hashable:
        graphs = self._graphs
        if name in graphs.sources or name in self._steps:
            return name
        if name in self._unavailable:
            raise _UnavailableError
        if name in graphs.fixed:
            return self._add(name, partial(_same, torch.from_numpy(np.array(graphs.fixed[name]))))
        if name in self._norms:
            return self._folded_constant(name)
        ops_first = self._trust_ops and name in graphs.activations
        for way in (self._by_op, self._by_node)[:: 1 if ops_first else -1]:
            try:
                return way(name)
            except _UnavailableError:
                continue
        self._unavailable.add(name)
        raise _UnavailableError

    def _folded_constant(self, name: str) -> Hashable:
        output, unfolded = self._norms[name], self._graphs.unfolded
        norm = unfolded[output]
        op = unfolded[norm.input[0]]
        epsilon = attributes_of(norm).get("epsilon", 1e-5)
        fold = partial(fold_batch_norm, op, epsilon)
        names = [op.input[1], *norm.input[1:], *filter(None, op.input[2:])]
        keys = [self._add(("moved", n), _move, self._raw(n), _DEVICE) for n in names]
        place = list(self._graphs.folded[output].input[1:]).index(name)
        return self._add(name, operator.itemgetter(place), self._add(("fold", output), fold, *keys))

    def _by_op(self, name: str) -> Hashable:
        node = self._graphs.folded.get(name) or self._graphs.unfolded.get(name)
        if node is None or kind_of(node) not in OPS or name != node.output[0]:
            raise _UnavailableError
        if node.op_type == "CastLike" and name not in self._graphs.folded:
            # A constant, which must not wait for the activation that lends it a type.
            return self._add(name, _same, self._operand(node.input[0], name))
        operands = [self._operand(operand, name) for operand in node.input]
        return self._add(name, partial(OPS[node.op_type], **attributes_of(node)), *operands)

    def _by_node(self, name: str) -> Hashable:
        node = self._graphs.nodes.get(name)
        if node is None or isinstance(node.meta.get("val"), list | tuple):
            raise _UnavailableError
        return self._add(name, torch.as_tensor, self._node(node))

    def _fx_operand(self, value: Any, reader: str | None) -> Hashable:
        if not isinstance(value, fx.Node):
            return self._add(("literal", id(value)), partial(_same, value))
        name = self._names.get(value)
        if name in self._graphs.sources or name in self._graphs.activations:
            assert name is not None
            key = self._operand(name, reader)
            if getattr(value.meta.get("val"), "device", None) != self._graphs.device:
                return key
            return self._add(("moved", key), _move, key, _DEVICE)
        return self._node(value)

    def _node(self, node: fx.Node) -> Hashable:
        if node in self._steps:
            return node
        if node.op == "get_attr":
            part = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return self._add(node, partial(_same, part))
        if node.op != "call_function":
            raise _UnavailableError
        keys = [self._fx_operand(n, self._names.get(node)) for n in node.all_input_nodes]
        return self._add(node, partial(_call, node, self._graphs.device), _DEVICE, *keys)


def _same(value: Any) -> Any:
    return value


def _move(value: Tensor, device: torch.device) -> Tensor:
    return value.to(device, non_blocking=device.type != "cpu")


def _call(node: fx.Node, exported_on: torch.device, device: torch.device, *operands: Any) -> Any:
    values = dict(zip(node.all_input_nodes, operands, strict=True))

    def resolve(argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            return values[argument]
        return (
            device if isinstance(argument, torch.device) and argument == exported_on else argument
        )

    assert callable(node.target)
    args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), resolve)
    return node.target(*args, **kwargs)


def descendants(nodes: Iterable[onnx.NodeProto], of: Collection[str]) -> set[str]:
    """`of`, and every result that depends on one of them. `nodes` are in order."""
    found = set(of)
    for node in nodes:
        if not found.isdisjoint(node.input):
            found.update(node.output)
    return found
