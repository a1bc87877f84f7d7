"""An ONNX model with its constants held apart, as arrays.

The graph without them is small, so that it is quick to infer, convert and hand to a runtime, and
never meets protobuf's limit of 2 GiB.
"""

import copy
import heapq
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, helper, inliner, numpy_helper, version_converter

from calibrant._native import names
from calibrant.errors import InvalidError

Array = NDArray[Any]
Source = onnx.ModelProto | str | os.PathLike[str]

PRODUCTS = frozenset(names["products"])
RECURRENT = frozenset(names["recurrent"])
# Their result holds the values of their first operand, and exporters add and drop them freely.
VIEWS = frozenset(names["views"])
# How the names of the ops that draw random numbers start.
DRAWS = ("Random", "Bernoulli", "Multinomial")

_INLINE_BYTES = 1024
# About what a constant's shape, type and lengths take in a file.
_HEADER_BYTES = 16
_ONE_FILE_BYTES = 2**31 - 2**26
_PER_AXIS_OPSET = 13
_UNKNOWN_DOMAIN = "calibrant.unknown"


@dataclass(frozen=True)
class Recipe:
    """How some constants were computed from others."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    compute: Callable[..., Sequence[Array]]


def kind_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def drop_attribute(node: onnx.NodeProto, name: str) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    node.ClearField("attribute")
    node.attribute.extend(kept)


def is_inline(array: Array) -> bool:
    """Whether a constant must lie in the graph itself. Shape inference reads small ones there, and
    a runtime can borrow only plain numbers."""
    return array.nbytes <= _INLINE_BYTES or array.dtype.isbuiltin != 1 or array.dtype == object


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and every name that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads_of(inner)


def _names_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    for node in graph.node:
        yield node.name
        yield from node.output
        for inner in subgraphs_of(node):
            yield from _names_in(inner)


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """ONNX asks for each node after those that it reads from, and ONNX Runtime does not."""
    nodes = list(graph.node)
    makers = {name: i for i, node in enumerate(nodes) for name in node.output}
    sorter = TopologicalSorter(
        {i: {makers[n] for n in reads_of(node) if n in makers} for i, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        raise InvalidError(f'"{nodes[error.args[1][0]].output[0]}" depends on itself') from None
    ready: list[int] = []
    graph.ClearField("node")
    while sorter.is_active():
        for i in sorter.get_ready():
            heapq.heappush(ready, i)
        graph.node.append(nodes[first := heapq.heappop(ready)])
        sorter.done(first)


def _parse(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidError(f"{path} is not an ONNX model, or is cut short") from error
    if not proto.graph.output:
        raise InvalidError(f"{path} is not an ONNX model: it has no outputs")
    return proto


def _read_tensor(tensor: TensorProto, folder: str) -> Array:
    """A model that came as a ModelProto has no `folder`."""
    if not folder and external_data_helper.uses_external_data(tensor):
        raise InvalidError(f'the data of "{tensor.name}" is not loaded; give the path')
    try:
        return numpy_helper.to_array(tensor, folder)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InvalidError(f'cannot read the data of "{tensor.name}": {error}') from error


def _copy_fields(source: Any, to: Any, but: str) -> None:
    for field, value in source.ListFields():
        if field.name != but:
            to.MergeFrom(type(source)(**{field.name: value}))


class Model:
    """`proto` has no initializers; `constants` has them. The source is never changed."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, onnx.ModelProto):
            whole, folder = source, ""
        else:
            whole, folder = _parse(Path(source)), str(Path(source).parent)
        self.proto = onnx.ModelProto()
        _copy_fields(whole, self.proto, but="graph")
        _copy_fields(whole.graph, self.proto.graph, but="initializer")
        self.recipes: list[Recipe] = []
        # The transposes of constants that other ops read too. Their nodes stay in the graph.
        self.views: dict[str, Array] = {}
        self._data_files = {
            Path(folder, external_data_helper.ExternalDataInfo(tensor).location).resolve()
            for tensor in whole.graph.initializer
            if external_data_helper.uses_external_data(tensor)
        }
        self.constants = {t.name: _read_tensor(t, folder) for t in whole.graph.initializer}
        self.source_bytes = self.proto.ByteSize() + sum(
            len(name) + _HEADER_BYTES + array.nbytes for name, array in self.constants.items()
        )
        external_data_helper.load_external_data_for_model(self.proto, folder)
        inputs = [value for value in self.graph.input if value.name not in self.constants]
        self.graph.ClearField("input")
        self.graph.input.extend(inputs)
        if self.proto.functions:
            self.proto = inliner.inline_local_functions(self.proto)
        _sort_nodes(self.graph)
        self._taken = {*_names_in(self.graph), *self.constants}
        self.raise_opset(_PER_AXIS_OPSET)

    @property
    def graph(self) -> onnx.GraphProto:
        return self.proto.graph

    @property
    def opsets(self) -> dict[str, int]:
        return {
            "" if o.domain == "ai.onnx" else o.domain: o.version for o in self.proto.opset_import
        }

    def copy(self) -> "Model":
        """One to change. It shares the arrays."""
        other = copy.copy(self)
        other.proto, other.constants = copy.deepcopy(self.proto), dict(self.constants)
        other._taken = set(self._taken)
        return other

    def up_to(self, names: Iterable[str]) -> "Model":
        """The part that computes these tensors."""
        part = self.copy()
        part.graph.ClearField("output")
        part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        part.set_nodes(list(part.graph.node))
        return part

    def values_of(self, name: str) -> Array | None:
        return self.constants.get(name, self.views.get(name))

    def count_readers(self) -> Counter[str]:
        """Being an output counts as being read."""
        readers = Counter(name for node in self.graph.node for name in reads_of(node))
        return readers + Counter(output.name for output in self.graph.output)

    def fresh_name(self, wish: str) -> str:
        name, n = wish, 1
        while name in self._taken:
            name, n = f"{wish}_{n}", n + 1
        self._taken.add(name)
        return name

    def make_node(
        self, kind: str, inputs: Sequence[str], wish: str, **attributes: Any
    ) -> onnx.NodeProto:
        """A node whose result has a new name. It is not yet in the graph."""
        name = self.fresh_name(wish)
        return helper.make_node(kind, inputs, [name], **attributes)

    def add_constant(self, wish: str, values: Array) -> str:
        name = self.fresh_name(wish)
        self.constants[name] = values
        return name

    def rename(self, names: Mapping[str, str], graph: onnx.GraphProto | None = None) -> None:
        """In the nodes alone: inputs, outputs and constants keep their names."""
        for node in (graph or self.graph).node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            for inner in subgraphs_of(node):
                self.rename(names, inner)

    def set_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Replaces the nodes, and drops those and the constants that no output needs."""
        needed, kept = {output.name for output in self.graph.output}, set()
        producers = {name: i for i, node in enumerate(nodes) for name in node.output}
        pending = list(needed)
        while pending:
            i = producers.get(pending.pop())
            if i is not None and i not in kept:
                kept.add(i)
                pending += (reads := list(reads_of(nodes[i])))
                needed.update(reads)
        self.graph.ClearField("node")
        self.graph.node.extend(nodes[i] for i in sorted(kept))
        self.constants = {name: a for name, a in self.constants.items() if name in needed}
        made = {name for node in self.graph.node for name in node.output}
        known = [value for value in self.graph.value_info if value.name in made]
        self.graph.ClearField("value_info")
        self.graph.value_info.extend(known)

    def outline(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A model whose large initializers are external, and their values."""
        proto, large = onnx.ModelProto(), {}
        proto.CopyFrom(self.proto)
        for name, array in self.constants.items():
            if is_inline(array):
                proto.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            large[name] = array
            proto.graph.initializer.add(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=TensorProto.EXTERNAL,
            ).external_data.add(key="location", value="memory")
        return proto, large

    def infer_types(self, propagates: bool = False) -> dict[str, onnx.TypeProto]:
        """The type of each input and result, as far as ONNX can tell it. With `propagates`, it
        also follows the values of computed shapes."""
        graph = onnx.shape_inference.infer_shapes(self.outline()[0], data_prop=propagates).graph
        values = (*graph.value_info, *graph.input, *graph.output)
        return {value.name: value.type for value in values if value.type.WhichOneof("value")}

    def raise_opset(self, least: int) -> None:
        now = self.opsets.get("")
        if now is None:
            self.proto.opset_import.add(domain="", version=least)
        elif now < least:
            self.proto.ir_version = max(self.proto.ir_version, 4)
            # The converter refuses ops that ONNX Runtime's optimizer puts in the default domain.
            outline = self.outline()[0]
            outline.opset_import.add(domain=_UNKNOWN_DOMAIN, version=1)
            for node in outline.graph.node:
                if not node.domain and not onnx.defs.has(node.op_type):
                    node.domain = _UNKNOWN_DOMAIN
            try:
                self.proto = version_converter.convert_version(outline, least)
            except (RuntimeError, version_converter.ConvertError) as error:
                raise InvalidError(
                    f"the model has opset {now} and needs {least}, but cannot be converted: {error}"
                ) from error
            for node in self.graph.node:
                if node.domain == _UNKNOWN_DOMAIN:
                    node.domain = ""
            imports = self.proto.opset_import
            del imports[[opset.domain for opset in imports].index(_UNKNOWN_DOMAIN)]
            for tensor in self.graph.initializer:
                if tensor.name not in self.constants:
                    self.constants[tensor.name] = numpy_helper.to_array(tensor)
            self.graph.ClearField("initializer")
            self._taken.update(_names_in(self.graph), self.constants)
        needed = helper.find_min_ir_version_for([helper.make_opsetid("", least)])
        self.proto.ir_version = max(self.proto.ir_version, needed)

    def save(self, path: Path, external_data: bool = False) -> int:
        """Writes the whole file or none, and gives the bytes. Large constants go to PATH.data if
        asked, or need be."""
        proto, large = self.outline()
        external_data |= sum(a.nbytes for a in self.constants.values()) > _ONE_FILE_BYTES
        for target in [path, path.with_name(f"{path.name}.data")][: 1 + external_data]:
            if target.resolve() in self._data_files:
                raise InvalidError(f"{target} holds the float model's weights; name another output")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".calibrant-") as folder:
            draft, data = Path(folder, path.name), Path(folder, f"{path.name}.data")
            with data.open("wb") as file:
                for tensor in (t for t in proto.graph.initializer if t.name in large):
                    array = large[tensor.name]
                    tensor.ClearField("external_data")
                    if external_data:
                        place = {
                            "location": data.name,
                            "offset": file.tell(),
                            "length": array.nbytes,
                        }
                        for key, value in place.items():
                            tensor.external_data.add(key=key, value=str(value))
                        file.write(np.ascontiguousarray(array).data)
                        file.write(bytes(-array.nbytes % 64))
                    else:
                        tensor.ClearField("data_location")
                        tensor.raw_data = array.tobytes()
            draft.write_bytes(proto.SerializeToString())
            size = draft.stat().st_size + data.stat().st_size
            if external_data and large:
                data.replace(path.with_name(data.name))
            draft.replace(path)
        return size
