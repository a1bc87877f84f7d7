"""Makes the QDQ model that a solution describes. It chooses no type, scale or rounding."""

from calibrant import Solution
from calibrant.apply import layers_of
from calibrant.onnx import halves, sharing, shields, weight_only
from calibrant.onnx.embeddings import look_up_codes
from calibrant.onnx.graph import Graph
from calibrant.onnx.layers import put_layers
from calibrant.onnx.model import Model
from calibrant.onnx.qdq import Writer
from calibrant.onnx.recurrence import use_integer_lstms
from calibrant.onnx.weights import Rounder


def is_all_float(solution: Solution) -> bool:
    return not solution["uses"] and not any(e["scheme"] for e in solution["tensors"].values())


def write(original: Model, graph: Graph, solution: Solution, rounder: Rounder) -> Model:
    model = original.copy()
    if is_all_float(solution):
        return model
    views = {
        node.output[0]: (node.input[0], model.views[node.output[0]])
        for node in model.graph.node
        if node.output[0] in model.views
    }
    model.constants |= {name: values for name, (_, values) in views.items()}
    model.set_nodes([node for node in model.graph.node if node.output[0] not in views])
    model.constants = original.constants | model.constants
    if solution.get("widens_halves"):
        halves.widen(model)
    writer, layers = Writer(model, graph, solution), layers_of(graph, solution)
    expressed = {name: writer.dtype(layer.weight) for name, layer in layers.items()}
    put_layers(writer, solution, layers, rounder.round(layers, expressed))
    writer.finish()
    # Their values are no longer the float model's, so `compare` must not pair them with those.
    rewritten = [name for rewrite in solution.get("rewrites", ()) for name in rewrite["through"]]
    model.rename({name: model.fresh_name(f"{name}.rewritten") for name in rewritten})
    look_up_codes(model)
    apart: set[str] = set()
    if not solution.get("plain_qdq"):
        use_integer_lstms(model, solution)
        apart = weight_only.reach_kernel(model, writer.weight_only)
        shields.keep_integer(model)
        shields.part_from_clips(model)
        shields.keep_float(model, shields.convert_at_load(model, writer.read_in_float))
        shields.spell_out_resize_axes(model)
    sharing.derive_codes(writer, views)
    sharing.store_once(model, apart)
    if solution.get("widens_halves"):
        halves.narrow_ends(model, original)
    return model
