"""Gives an LSTM to ONNX Runtime's integer kernel, which it never picks for Q and DQ."""

import numpy as np
from onnx import helper

from calibrant import Solution
from calibrant.onnx.model import Model, attributes_of, drop_attribute, kind_of

_DOMAIN = "com.microsoft"


def use_integer_lstms(model: Model, solution: Solution) -> None:
    in_float = {op["output"] for op in solution["float_ops"]}
    nodes, constants = list(model.graph.node), model.constants
    codes = {
        node.output[0]: node.input
        for node in nodes
        if kind_of(node) == "DequantizeLinear" and attributes_of(node) in ({}, {"axis": 1})
        if node.input[0] in constants and constants[node.input[0]].dtype == np.int8
        if constants[node.input[1]].dtype == np.float32 and not constants[node.input[2]].any()
    }
    for node in list(nodes):
        if (
            kind_of(node) != "LSTM"
            or in_float & {*node.output}
            or {*node.input[1:3]} - codes.keys()
        ):
            continue
        node.input.extend([""] * (8 - len(node.input)))
        for i in (1, 2):
            stored, *parameters = codes[node.input[i]]
            turned = constants[stored].transpose(0, 2, 1)
            node.input[i] = model.add_constant(stored, turned)
            node.input.extend(
                model.add_constant(name, np.broadcast_to(constants[name], turned.shape[::2]))
                for name in parameters
            )
        node.op_type, node.domain = "DynamicQuantizeLSTM", _DOMAIN
        drop_attribute(node, "layout")
        if _DOMAIN not in model.opsets:
            model.proto.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    model.set_nodes(nodes)
