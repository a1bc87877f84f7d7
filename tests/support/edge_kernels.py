"""Counts the products of a runtime's file by the types of their input and weight."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np


@contextmanager
def xnnpack_products() -> Iterator[Counter[str]]:
    """Of the graphs that ExecuTorch writes for XNNPACK meanwhile."""
    from executorch.backends.xnnpack import xnnpack_preprocess

    counts: Counter[str] = Counter()
    serialize = xnnpack_preprocess.serialize_xnnpack_binary

    def count(graph, *rest):
        values = [getattr(v.xvalue_union, "tensor_value", v.xvalue_union) for v in graph.xvalues]
        types = {value.id_out: value.datatype.name.split("_")[-1] for value in values}
        for node in (node.xnode_union for node in graph.xnodes):
            if hasattr(node, "filter_id"):
                counts[f"{types[node.input1_id]} {types[node.filter_id]}"] += 1
        return serialize(graph, *rest)

    with mock.patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", count):
        yield counts


def litert_products(content: bytes) -> Counter[str]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=plain)
    types = {d["index"]: np.dtype(d["dtype"]).name for d in interpreter.get_tensor_details()}
    places = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 2}
    return Counter(
        f"{types[op['inputs'][places[op['op_name']]]]} {types[op['inputs'][1]]}"
        for op in interpreter._get_ops_details()
        if op["op_name"] in places
    )
