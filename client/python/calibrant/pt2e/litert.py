"""Converts a PT2E module with LiteRT's own converter, and runs the result."""

import contextlib
import copy
import io
from collections.abc import Callable, Sequence
from typing import Any

import litert_torch
import torch
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from litert_torch.quantize import pt2e_quantizer, quant_config
from torch import Tensor, fx

from calibrant.pt2e import tflite
from calibrant.pt2e.builder import BROADCASTS, CASTS, KERNEL
from calibrant.pt2e.flat import Flat

STORAGES = ("i8", "i16")

# The converter fails at many ops in int16 although the runtime has their kernels, as at Concat,
# Gelu and the padding of a MaxPool. It takes these, but for an Add that broadcasts.
_INT16_KERNELS = {
    *("Conv", "Gemm", "MatMul", "Add", "Sub", "Mul", "ReduceMean", "AveragePool"),
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softmax"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
}


def _calls(module: fx.GraphModule, target: Callable[..., Any]) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="call_function", target=target))


def _arguments(module: fx.GraphModule, cast: fx.Node) -> Any:
    """The values that the cast of a constant is given."""
    return fx.map_arg(cast.args, lambda node: getattr(module, str(node.target)))


def _unfold(module: fx.GraphModule, cast: fx.Node, quantize: Any, dequantize: Any) -> None:
    """It takes no codes, so a constant gets floats that a cast turns into the same codes."""
    setattr(module, str(cast.all_input_nodes[0].target), dequantize(*_arguments(module, cast)))
    with module.graph.inserting_before(cast):
        cast.update_arg(0, module.graph.call_function(quantize, cast.args))


def _bar(node: fx.Node, reader: fx.Node) -> None:
    with node.graph.inserting_before(reader):
        barrier = node.graph.call_function(torch.ops.aten.atan2.default, (node, node))
    reader.replace_input_with(node, barrier)


def _drop_dynamic_casts(module: fx.GraphModule) -> list[tflite.Matrix]:
    """LiteRT's dynamic kernel is a product of floats and codes. Gives the weights of those."""
    matrices = []
    for cast in _calls(module, CASTS.dequantize_per_token.default):
        (layer,), x = cast.users, cast.all_input_nodes[0].all_input_nodes[0]
        codes, scales = _arguments(module, layer.all_input_nodes[1])[:2]
        by_row = torch.as_tensor(scales).expand(len(codes))
        matrices.append(tflite.Matrix(codes.numpy(), by_row.numpy()))
        layer.replace_input_with(cast, x)
        # It would fold a factor on either side into the weight.
        for node, reader in [(x, layer), *((layer, reader) for reader in layer.users)]:
            _bar(node, reader)
    return matrices


def _put_barriers(module: fx.GraphModule) -> None:
    """It quantizes any op that lies between casts, even into a kernel that does not exist, and
    strips the casts of inputs and outputs. So the float side of each cast gets an op that it cannot
    see through and that no model has, and `tflite.mend` takes that out again."""

    def is_integer(op: fx.Node, cast: fx.Node) -> bool:
        kind = op.meta.get(KERNEL)
        if cast.args[-1] != torch.int16:
            return kind is not None
        return kind in _INT16_KERNELS and not (kind == "Add" and op.meta[BROADCASTS])

    for cast in _calls(module, CASTS.quantize_per_tensor.default):
        if not is_integer(source := cast.all_input_nodes[0], cast):
            _bar(source, cast)
    for cast in _calls(module, CASTS.dequantize_per_tensor.default):
        for reader in [reader for reader in cast.users if not is_integer(reader, cast)]:
            if cast.all_input_nodes[0].op != "get_attr":
                _bar(cast, reader)


def _prepare(module: fx.GraphModule) -> list[tflite.Matrix]:
    matrices = _drop_dynamic_casts(module)
    _put_barriers(module)
    for kind in ("tensor", "channel"):
        casts = [getattr(CASTS, f"{way}_per_{kind}").default for way in ("quantize", "dequantize")]
        for cast in _calls(module, casts[1]):
            if cast.all_input_nodes[0].op == "get_attr":
                _unfold(module, cast, *casts)
    module.graph.eliminate_dead_code()
    module.recompile()
    return matrices


def lower(flat: Flat, inputs: Sequence[Tensor]) -> bytes:
    flat = copy.deepcopy(flat)
    matrices = _prepare(flat.module)
    static = pt2e_quantizer.get_symmetric_quantization_config()
    config = quant_config.QuantConfig(pt2e_quantizer.PT2EQuantizer().set_global(static))
    # It prints some 35 lines of progress.
    with contextlib.redirect_stdout(io.StringIO()):
        content = litert_torch.convert(flat, tuple(inputs), quant_config=config).model_content()
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    tflite.mend(model, matrices)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def load(content: bytes) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    runner = Interpreter(model_content=content, num_threads=1).get_signature_runner()
    dtypes = {name: details["dtype"] for name, details in runner.get_input_details().items()}

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {f"args_{i}": x.numpy() for i, x in enumerate(inputs)}
        outputs = runner(**{name: x.astype(dtypes[name], copy=False) for name, x in feed.items()})
        return [torch.as_tensor(outputs[f"output_{i}"]) for i in range(len(outputs))]

    return run
