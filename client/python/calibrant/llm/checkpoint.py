"""Writes a compressed-tensors checkpoint, which vLLM, SGLang and Transformers load."""

import copy
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import compressed_tensors
import torch
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, fake_quantize
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.utils import GENERATION_CONFIG_NAME
from transformers.utils.hub import cached_file

from calibrant.apply import Applied, Entry
from calibrant.errors import InvalidError
from calibrant.llm.layers import Block, Layer, refusal
from calibrant.llm.model import Model
from calibrant.solver import Solution

_STORAGES = {"i4": ("int", 4), "i8": ("int", 8), "f8E4M3FN": ("float", 8), "f4E2M1FN": ("float", 4)}
# By the weights' format without its group size, and the inputs' storage.
_LAYOUTS = {
    ("int4", None): "pack-quantized",
    ("int8", None): "pack-quantized",
    ("int4", "i8"): "int-quantized",
    ("int8", "i8"): "int-quantized",
    ("fp8", "f8E4M3FN"): "float-quantized",
    ("nvfp4", None): "nvfp4-pack-quantized",
    ("nvfp4", "f4E2M1FN"): "nvfp4-pack-quantized",
}
_FP8 = torch.float8_e4m3fn


def _arguments(entry: Entry) -> QuantizationArgs:
    kind, bits = _STORAGES[entry["storage"]]
    is_dynamic = entry["scheme"] == "dynamic"
    given = {"type": kind, "num_bits": bits, "symmetric": True, "dynamic": is_dynamic}
    if "global_scale" in entry:
        given |= {
            "strategy": "tensor_group",
            "scale_dtype": _FP8,
            "dynamic": is_dynamic and "local",
        }
    elif "block_size" in entry:
        given["strategy"] = "group"
    else:
        given["strategy"] = {"dynamic": "token", "per-axis": "channel"}.get(
            entry["scheme"], "tensor"
        )
    return QuantizationArgs(**given, group_size=entry.get("block_size"))


def _format(weight: Entry, x: Entry) -> str:
    name, storage = weight["format"], x["scheme"] and x["storage"]
    if layout := _LAYOUTS.get((re.sub(r"-[0-9]+$", "", name), storage)):
        return layout
    raise InvalidError(
        f"cannot write a checkpoint with weights in {name} and inputs in {storage or 'float'}; "
        "give the target formats like those of its base"
    )


def _tensors(codes: Tensor, scales: Tensor, weight: Entry, x: Entry) -> dict[str, Tensor]:
    match _format(weight, x):
        case "pack-quantized":
            packed = pack_to_int32(codes, _STORAGES[weight["storage"]][1])
            shape = torch.tensor(codes.shape)
            return {"weight_packed": packed, "weight_scale": scales, "weight_shape": shape}
        case "int-quantized":
            return {"weight": codes, "weight_scale": scales}
        case "float-quantized":
            return {"weight": codes.view(_FP8), "weight_scale": scales}
    scaled = {"weight": weight} | ({"input": x} if x["scheme"] else {})
    return {
        "weight_packed": codes[:, ::2] | codes[:, 1::2] << 4,
        "weight_scale": scales.to(_FP8),
    } | {f"{key}_global_scale": torch.tensor([e["global_scale"]]) for key, e in scaled.items()}


def _processors_of(module: Any) -> Iterator[str]:
    """The files that a model which also takes pictures or sound has beside its tokenizer."""
    if module.name_or_path and module.config.get_text_config() is not module.config:
        for kind in "processor", "preprocessor", "video_preprocessor":
            name = f"{kind}_config.json"
            if path := cached_file(
                module.name_or_path, name, _raise_exceptions_for_missing_entries=False
            ):
                yield path


def require_room(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InvalidError(f"{output} is there already; name a new or empty folder")
    if output.is_mount() or output == Path.cwd():
        raise InvalidError(f"{output} cannot be replaced in one step; name a folder inside it")


class Checkpoint:
    def __init__(self, model: Model, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._processors = list(_processors_of(model.module))
        self.tables: dict[Tensor, Tensor] = {}
        # Transformers renames some weights as it loads them, and joins others. Of each layer, the
        # modules that hold its rows in a file.
        self._places: dict[Layer, dict[str, Tensor]] = {layer: {} for layer in model.layers}
        stacks: dict[str, list[Layer]] = {}
        for layer in model.layers:
            stacks.setdefault(layer.parameter, []).append(layer)
        for parameter, stack in stacks.items():
            self._place(parameter, stack)
        self._experts = [layer for layer in model.layers if layer.expert is not None]
        # Transformers reads all experts in one format.
        self.ties = [self._experts] if self._experts else []

    def _place(self, parameter: str, stack: list[Layer]) -> None:
        """Saves the numbers of the rows in place of the weight, and sees where they go."""
        module, n_rows = self._model.module, len(stack[0].weight)
        shape = module.get_parameter(parameter).shape
        numbers = torch.arange(len(stack) * n_rows).view(len(stack), n_rows, 1).expand(-1, -1, 2)
        saved = self._saved({parameter: numbers if len(shape) == 3 else numbers[0]})
        for name, rows in saved.items():
            is_matrix = rows.ndim == 2 and rows.shape[1] == 2 and name.endswith(".weight")
            if not is_matrix or shape[-2:] != stack[0].weight.shape:
                raise refusal(module, f'compressed-tensors has no form for its weight "{name}"')
            layer = stack[int(rows[0, 0]) // n_rows]
            self._places[layer][name.removesuffix(".weight")] = rows[:, 0] % n_rows

    def _saved(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(revert_weight_conversion(self._model.module, tensors))

    def take(self, solution: Solution) -> None:
        self._entries: Mapping[str, Entry] = solution["tensors"]
        self._rounded = [layer for layer in self._places if self._entries[layer.name]["scheme"]]
        layouts = {
            layer: _format(self._entries[layer.name], self._entries[layer.input])
            for layer in self._rounded
        }
        # The format's library unpacks NVFP4 to bfloat16, whatever the rest of the model is in.
        is_fp4 = any("global_scale" in self._entries[layer.name] for layer in self._rounded)
        self._dtype = torch.bfloat16 if is_fp4 else self._model.dtype
        if set(map(layouts.get, self._experts)) - {"pack-quantized", "float-quantized"}:
            solution["caution"] = (
                "Serve it with vLLM. Transformers misreads experts in this format."
            )
        elif not self._is_loadable():
            solution["caution"] = (
                "Transformers cannot load this architecture with packed weights. It can in "
                "w8a8 or fp8."
            )
        elif self._dtype != self._model.dtype:
            solution["caution"] = (
                f"NVFP4 loads in bfloat16. These figures are for the model in {self._model.dtype}; "
                "quantize it in bfloat16 for those of what is served."
            )

    def _is_loadable(self) -> bool:
        """On loading, some architectures initialize a `weight` that a packed layer lacks."""
        module = self._model.module
        with torch.device("meta"):
            hollow = type(module)(copy.deepcopy(module.config))
            for layer in self._rounded:
                layout = _format(self._entries[layer.name], self._entries[layer.input])
                if layer.expert is None and "pack" in layout:
                    del hollow.get_submodule(layer.path).weight
            try:
                hollow.initialize_weights()
            except AttributeError:
                return False
        return True

    def round_activation(self, name: str, x: Tensor) -> Tensor:
        """As the format's own library does at run time."""
        if not (entry := self._entries[name])["scheme"]:
            return x
        arguments = _arguments(entry)
        if entry["scheme"] != "dynamic":
            return fake_quantize(x, x.new_tensor(entry["scales"]), None, arguments)  # type: ignore[no-any-return]
        rows, whole = x.reshape(1, -1, x.shape[-1]), None
        if "global_scale" in entry:
            whole = torch.tensor([entry["global_scale"]], device=x.device)
        scale, zero = compute_dynamic_scales_and_zp(rows, arguments, None, whole)
        rounded: Tensor = fake_quantize(rows, scale, zero, arguments, global_scale=whole)
        return rounded.reshape(x.shape)

    def pack(self, block: Block, rounded: Iterable[tuple[Layer, Applied]]) -> dict[str, Tensor]:
        """All of a block's tensors, by their names in the file."""
        packed, replaced = dict[str, Tensor](), set()
        for layer, applied in rounded:
            codes, scales = (torch.from_numpy(applied[key]) for key in ("codes", "scales"))
            entries = self._entries[layer.name], self._entries[layer.input]
            for name, rows in self._places[layer].items():
                tensors = _tensors(codes[rows], scales[rows].to(layer.weight.dtype), *entries)
                packed |= {f"{name}.{key}": tensor for key, tensor in tensors.items()}
            replaced.add(layer.parameter)
        others = {k: x for k, x in self._state_of(block).items() if k not in replaced}
        for name in self._caches(block):
            scale = torch.tensor(self._entries[name]["scales"], dtype=self._model.dtype)
            others[f"{name}_scale"] = scale
        return packed | {name: x.to("cpu", copy=True) for name, x in self._saved(others).items()}

    def _state_of(self, block: Block) -> dict[str, Tensor]:
        return block.module.state_dict(prefix=f"{block.path}.")

    def _caches(self, block: Block) -> list[str]:
        return [name for name in block.caches if self._entries[name]["scheme"]]

    def _outside_blocks(self) -> dict[str, Tensor]:
        module, inside = self._model.module, tuple(f"{b.path}." for b in self._model.blocks)
        state = module.state_dict()
        tied = {
            name
            for name, source in module.get_expanded_tied_weights_keys(all_submodels=True).items()
            if state[name].data_ptr() == state[source].data_ptr()
        }
        kept = {k: x for k, x in state.items() if not k.startswith(inside) and k not in tied}
        return {name: x.cpu().contiguous() for name, x in self._saved(kept).items()}

    def _groups(self) -> list[dict[str, Any]]:
        groups: dict[Any, dict[str, Any]] = {}
        for layer in self._rounded:
            weight, x = self._entries[layer.name], self._entries[layer.input]
            if (key := (weight["format"], layer.expert is None)) not in groups:
                groups[key] = {
                    "targets": [] if layer.expert is None else [r"re:.*\.experts\..*"],
                    "weights": _arguments(weight),
                    "input_activations": _arguments(x) if x["scheme"] else None,
                    "format": _format(weight, x),
                }
            if layer.expert is None:
                groups[key]["targets"] += dict.fromkeys([layer.path, *self._places[layer]])
        if len({name for name, _ in groups}) == 1:
            return [next(iter(groups.values())) | {"targets": ["Linear"]}]
        return list(groups.values())

    def _ignored(self) -> Iterator[str]:
        """What a runtime may take for a linear layer, by its name in the model and in the file."""
        rounded = {layer.path for layer in self._rounded}
        for name, module in self._model.module.named_modules():
            is_matrix = getattr(getattr(module, "weight", None), "ndim", 0) == 2
            if is_matrix and name not in rounded and not isinstance(module, nn.Embedding):
                saved = self._saved({f"{name}.weight": module.weight.detach()})
                yield from dict.fromkeys([name, *(key.removesuffix(".weight") for key in saved)])
        if any(layer.path not in rounded for layer in self._experts):
            yield r"re:.*\.experts\..*"

    def _config(self) -> Any:
        groups, config = self._groups(), copy.deepcopy(self._model.module.config)
        formats = {group["format"] for group in groups}
        caches = [name for block in self._model.blocks for name in self._caches(block)]
        config.quantization_config = QuantizationConfig(
            config_groups={f"group_{i}": group for i, group in enumerate(groups)},
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            kv_cache_scheme=_arguments(self._entries[caches[0]]) if caches else None,
            quantization_status="compressed",
            ignore=list(self._ignored()),
        ).model_dump(mode="json") | {"version": compressed_tensors.__version__}
        if caches and not hasattr(text := config.get_text_config(), "num_key_value_heads"):
            text.num_key_value_heads = text.num_attention_heads  # The format's library reads it.
        config.architectures, config.dtype = [type(self._model.module).__name__], self._dtype
        return config

    def write(self, folder: Path, blocks: list[Path]) -> None:
        folder.mkdir()
        n = len(blocks) + 1
        shards = [folder / f"model-{i + 1:05}-of-{n:05}.safetensors" for i in range(n)]
        save_file(self._outside_blocks(), shards[0], {"format": "pt"})
        for block, shard in zip(blocks, shards[1:], strict=True):
            with suppress(OSError):  # Not every file system has links.
                os.link(block, shard)
            if not shard.exists():
                shutil.copyfile(block, shard)
        places: dict[str, str] = {}
        for shard in shards:
            with safe_open(shard, "pt") as file:
                places |= dict.fromkeys(file.keys(), shard.name)
        total = sum(shard.stat().st_size for shard in shards)
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (listing := folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
        for shard in shards:  # They are made private, and a server may be another user.
            shutil.copymode(listing, shard)
        self._config().save_pretrained(folder)
        # `save_pretrained` would refuse the odd settings that many published models have.
        self._model.module.generation_config.to_json_file(folder / GENERATION_CONFIG_NAME)
        if self._tokenizer:
            self._tokenizer.save_pretrained(folder)
        for path in self._processors:
            shutil.copyfile(path, folder / Path(path).name)
