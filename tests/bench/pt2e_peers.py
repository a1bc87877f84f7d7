"""The files that ExecuTorch's and LiteRT's own quantizers make. Each gives a file's content."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ai_edge_quantizer import calibrator, quantizer, recipe
from ai_edge_quantizer.utils import qsv_utils
from calibrant.pt2e import executorch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from pt2e_models import Inputs
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def _by_pt2e(model: nn.Module, data: Sequence[Inputs], chosen: object) -> nn.Module:
    prepared = prepare_pt2e(torch.export.export(model, data[0]).module(), chosen)
    for inputs in data:
        prepared(*inputs)
    return convert_pt2e(prepared)


def by_xnnpack_quantizer(
    model: nn.Module, data: Sequence[Inputs], dynamic: bool = False, minmax: bool = False
) -> bytes:
    """Of a transformer, only the matrices: its masks would ruin any other op."""
    # The function remembers its answers, and this one is changed.
    config = xnnpack_quantizer.get_symmetric_quantization_config.__wrapped__(
        is_per_channel=True, is_dynamic=dynamic
    )
    if minmax:
        object.__setattr__(config.input_activation, "observer_or_fake_quant_ctr", MinMaxObserver)
    chosen = xnnpack_quantizer.XNNPACKQuantizer()
    if data[0][0].is_floating_point():
        chosen.set_global(config)
    else:
        chosen.set_operator_type(torch.ops.aten.linear.default, config)
        chosen.transform_for_annotation = lambda module: module
    return executorch.lower(_by_pt2e(model, data[:1] if dynamic else data, chosen), data[0])


def by_ai_edge_quantizer(make_recipe: Callable, floats: Path, data: Sequence[Inputs]) -> bytes:
    """With the least and greatest values. Its default, a moving average, is far noisier."""
    tool, ranges = quantizer.Quantizer(str(floats), make_recipe()), None
    if tool.need_calibration:
        observer = calibrator.Calibrator(str(floats), 1, qsv_update_func=qsv_utils.min_max_update)
        dtype = np.float32 if data[0][0].is_floating_point() else np.int32
        feeds = [{f"args_{i}": x.numpy().astype(dtype) for i, x in enumerate(xs)} for xs in data]
        observer.calibrate({"serving_default": feeds}, tool._recipe_manager)
        ranges = observer.get_model_qsvs()
    return bytes(tool.quantize(ranges).quantized_model)


def _with_float_ends(make_recipe: Callable, *left: str) -> list[dict]:
    """As ours are. The ops that are `left` stay in float too."""
    rules = [{"regex": ".*", "operation": op, "algorithm_key": "no_quantize"} for op in left]
    return make_recipe() + rules


def _only_matrices(make_recipe: Callable) -> list[dict]:
    return [rule | {"operation": "FULLY_CONNECTED"} for rule in make_recipe()]


def recipes(is_transformer: bool) -> dict[str, Callable]:
    """A transformer's masks ruin a static recipe that takes every op."""
    static = {"int8": recipe.static_wi8_ai8, "int16": recipe.static_wi8_ai16}
    if is_transformer:
        static |= {f"{n}, matrices": partial(_only_matrices, make) for n, make in static.items()}
    ends = {n: partial(_with_float_ends, make, "INPUT", "OUTPUT") for n, make in static.items()}
    dynamic = partial(_with_float_ends, recipe.dynamic_wi8_afp32, "EMBEDDING_LOOKUP")
    return ends | {"dynamic": dynamic}
