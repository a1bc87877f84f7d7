"""Writes a GGUF for llama.cpp: a copy of the model's float GGUF, with rounded weights.

llama.cpp's converter renames weights, and reorders, splits and joins their rows, in ways that
depend on the architecture. So each row is found by its values, which also proves that the file is
of this model.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from calibrant import apply
from calibrant.apply import Applied, Array
from calibrant.errors import InvalidError
from calibrant.llm import targets
from calibrant.llm.layers import Block, Layer
from calibrant.llm.model import Model
from calibrant.solver import Solution

Type = gguf.GGMLQuantizationType
_FLOATS = Type.F32, Type.F16, Type.BF16
_BLOCK, _TABLE_ROWS = 32, 4096
_TABLE_FORMAT = "q8_0"
_COPIED = re.compile(r"(\.bias|(norm|gate_inp|position_embd)\.weight)$")


def pack(format_name: str, codes: Array, scales: Array) -> Array:
    """Rows of ggml's blocks. Its Python library packs only codes of its own choosing."""
    blocks = codes.reshape(len(codes), -1, _BLOCK)
    parts = [scales.astype("<f2")[..., None].view(np.uint8)]
    blocks = (blocks + {"q4_0": 8, "q5_0": 16}.get(format_name, 0)).view(np.uint8)
    if format_name == "q5_0":
        parts.append(np.packbits(blocks >> 4, axis=-1, bitorder="little"))
    if format_name != "q8_0":
        blocks = blocks[..., :16] & 15 | blocks[..., 16:] << 4
    return np.concatenate([*parts, blocks], axis=-1).reshape(len(codes), -1)


def _rows(tensor: gguf.ReaderTensor, which: Any = slice(None)) -> Array:
    rows = tensor.data.reshape(-1, tensor.data.shape[-1])[which]
    return gguf.dequantize(np.ascontiguousarray(rows), tensor.tensor_type)


def _signs(rows: Array) -> list[bytes]:
    """They tell rows apart, and are the same in every float format."""
    return [row.tobytes() for row in np.packbits(np.signbit(rows), axis=1)]


def _are_alike(a: Array, b: Array) -> bool:
    """Whether one may be the other in bfloat16 or float16."""
    return a.shape == b.shape and np.allclose(a, b, rtol=2**-7, atol=1e-7)


def _read(path: Path) -> gguf.GGUFReader:
    try:
        reader = gguf.GGUFReader(path)
    except (ValueError, LookupError) as error:
        raise InvalidError(f"{path} is not a whole GGUF file: {error}") from None
    if (split := reader.get_field(gguf.Keys.Split.LLM_KV_SPLIT_COUNT)) and split.contents() > 1:
        raise InvalidError(f"{path} is one of several parts; join them with llama-gguf-split")
    if any(gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] > 1 for tensor in reader.tensors):
        raise InvalidError(f"{path} is quantized already; give one in F32, F16 or BF16")
    return reader


class GgufFile:
    def __init__(self, model: Model, source: Path) -> None:
        self._source, self._reader = source, _read(source)
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        # Of each layer and each tensor of the file: the layer's rows, and where they are there.
        self._places: dict[Layer, dict[str, Array]] = {}
        self._layers: dict[str, list[Layer]] = defaultdict(list)
        for i, block in enumerate(model.blocks):
            self._place(f"blk.{i}.", block)
        if any(name.startswith(f"blk.{len(model.blocks)}.") for name in self._tensors):
            raise InvalidError(f"{source} has more blocks than the model's {len(model.blocks)}")
        self._compare_the_rest(model)
        self.ties = [layers for layers in self._layers.values() if len(layers) > 1]
        self._packed_tables: dict[str, Array] = {}
        # What the model's embeddings and output layer become, for the measurement.
        self.tables: dict[Tensor, Tensor] = {}
        self._round_table("token_embd.weight", model.module.get_input_embeddings().weight)
        self._round_table("output.weight", model.module.get_output_embeddings().weight)

    def _misfit(self, weight: str) -> InvalidError:
        return InvalidError(
            f'{self._source} does not hold the weight "{weight}"; convert this very model with '
            "llama.cpp's convert_hf_to_gguf.py"
        )

    def _place(self, prefix: str, block: Block) -> None:
        free: dict[bytes, deque[tuple[str, int]]] = defaultdict(deque)
        for name, tensor in self._tensors.items():
            if name.startswith(prefix) and tensor.data.ndim > 1 and tensor.tensor_type in _FLOATS:
                for row, signs in enumerate(_signs(_rows(tensor))):
                    free[signs].append((name, row))
        for layer in block.layers:
            weight, found = layer.weight.float().cpu().numpy(), defaultdict(list)
            for own, signs in enumerate(_signs(weight)):
                if not free[signs]:
                    raise self._misfit(layer.name)
                name, row = free[signs].popleft()
                found[name].append((own, row))
            self._places[layer] = {name: np.array(pairs).T for name, pairs in found.items()}
            for name, (own_rows, rows) in self._places[layer].items():
                if not _are_alike(weight[own_rows], _rows(self._tensors[name], rows)):
                    raise self._misfit(layer.name)
                self._layers[name].append(layer)
        if left := [n for places in free.values() for n, _ in places if n in self._layers]:
            raise InvalidError(f'{self._source} has rows in "{left[0]}" that the model lacks')

    def _compare_the_rest(self, model: Model) -> None:
        """Norms, biases, routers and positions are copied, so they too must be the model's."""
        architecture = self._reader.fields[gguf.Keys.General.ARCHITECTURE].contents()
        if not (kinds := [k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]):
            return
        names = gguf.get_tensor_name_map(kinds[0], len(model.blocks))
        for name, parameter in model.module.named_parameters():
            known = names.get_name(name.replace("language_model.", ""), (".weight", ".bias")) or ""
            if not _COPIED.search(known) or not (tensor := self._tensors.get(known)):
                continue
            # The converter may reorder the values, and adds 1 to norms that add it as they run.
            own = np.sort(parameter.detach().float().cpu().numpy(), None)
            found = np.sort(_rows(tensor), None)
            if own.size == found.size and not any(_are_alike(own + n, found) for n in (0, 1)):
                raise self._misfit(name)

    def _round_table(self, name: str, parameter: Tensor) -> None:
        if not (tensor := self._tensors.get(name)) or tensor.shape[0] % _BLOCK:
            return
        pieces, table = [], parameter.detach().clone()
        for start in range(0, len(tensor.data), _TABLE_ROWS):
            values = _rows(tensor, slice(start, start + _TABLE_ROWS))
            applied = apply.round_weight(name, values, _TABLE_FORMAT)
            pieces.append(pack(_TABLE_FORMAT, applied["codes"], applied["scales"]))
            own = table[start : start + len(values)]  # Either may be padded.
            if not _are_alike(own.float().cpu().numpy(), values[: len(own)]):
                raise self._misfit(name)
            own.copy_(torch.from_numpy(applied["weight"][: len(own)]))
        self._packed_tables[name], self.tables[parameter] = np.concatenate(pieces), table

    def take(self, solution: Solution) -> None:
        entries = {name: solution["tensors"][ls[0].name] for name, ls in self._layers.items()}
        self._formats = {
            name: entry["format"] for name, entry in entries.items() if entry["scheme"]
        }
        if others := set(self._formats.values()) - set(targets.GGUF):
            known = ", ".join(targets.GGUF)
            raise InvalidError(f"cannot write a GGUF with weights in {min(others)}; use {known}")
        self._formats |= dict.fromkeys(self._packed_tables, _TABLE_FORMAT)

    def round_activation(self, name: str, x: Tensor) -> Tensor:
        return x

    def _type(self, name: str) -> Type:
        return gguf.GGMLQuantizationType[self._formats[name].upper()]

    def _byte_shape(self, name: str) -> tuple[int, ...]:
        shape = self._tensors[name].shape[::-1].tolist()
        return gguf.quant_shape_to_byte_shape(shape, self._type(name))

    def pack(self, block: Block, rounded: Iterable[tuple[Layer, Applied]]) -> dict[str, Tensor]:
        packed: dict[str, Array] = {}
        for layer, applied in rounded:
            for name, (own_rows, rows) in self._places[layer].items():
                if name not in packed:
                    packed[name] = np.empty(self._byte_shape(name), np.uint8)
                parts = applied["codes"][own_rows], applied["scales"][own_rows]
                flat = packed[name].reshape(-1, packed[name].shape[-1])
                flat[rows] = pack(self._formats[name], *parts)
        return {name: torch.from_numpy(array) for name, array in packed.items()}

    def _copy_fields(self, writer: gguf.GGUFWriter) -> None:
        general = gguf.Keys.General
        own = general.ARCHITECTURE, general.FILE_TYPE, general.QUANTIZATION_VERSION
        for name, field in self._reader.fields.items():
            if name not in own and not name.startswith("GGUF.") and field.contents() != []:
                inner = field.types[-1] if len(field.types) > 1 else None
                writer.add_key_value(name, field.contents(), field.types[0], inner)
        if alignment := self._reader.get_field(general.ALIGNMENT):
            writer.data_alignment = alignment.contents()
        counts: dict[str, int] = defaultdict(int)
        for name in self._formats.keys() - self._packed_tables.keys():
            counts[self._formats[name]] += self._tensors[name].n_elements
        writer.add_file_type(
            gguf.LlamaFileType[f"MOSTLY_{max(sorted(counts), key=counts.__getitem__).upper()}"]
        )
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)

    def write(self, path: Path, blocks: list[Path]) -> None:
        architecture = self._reader.fields[gguf.Keys.General.ARCHITECTURE].contents()
        writer = gguf.GGUFWriter(path, architecture)
        self._copy_fields(writer)
        for name, tensor in self._tensors.items():
            data, kind = tensor.data, tensor.tensor_type
            if name in self._formats:
                data = np.broadcast_to(np.uint8(0), self._byte_shape(name))
                kind = self._type(name)
            writer.add_tensor_info(name, data.shape, data.dtype, data.nbytes, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in self._tensors.items():
            data = self._packed_tables.get(name, tensor.data)
            if name in self._formats and name not in self._packed_tables:
                with safe_open(blocks[int(name.split(".")[1])], "np") as file:
                    data = file.get_tensor(name)
            writer.write_tensor_data(data)
        writer.close()
