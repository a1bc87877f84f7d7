"""Rounds the layers whose weights have a format, each for the inputs that the rounded layers before
it give. So it makes up for their errors too."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from calibrant._masks import unpadded
from calibrant.apply import Applied, Factor, Layer
from calibrant.onnx.batches import Batches
from calibrant.onnx.choices import hold
from calibrant.onnx.model import Array, Model, attributes_of, kind_of, reads_of
from calibrant.onnx.session import Providers, Session

# A tensor's values in the float model, and in the rounded one.
Pair = tuple[Array, Array]


class _Walk:
    """Takes the batches through both models, a stretch at a time. It keeps the values that later
    ops read, so that no op runs twice. Batches whose values find no room are dropped."""

    def __init__(self, model: Model, feeds: Batches, providers: Providers) -> None:
        self._models = model, model.copy()
        self._feeds, self._providers = feeds, providers
        self._kept: Iterable[Sequence[dict[str, Array]]] = [({}, {})] * len(feeds)
        self._ahead = {node.output[0]: {*reads_of(node)} for node in model.graph.node}

    def has_kept(self, name: str) -> bool:
        return name in next(iter(self._kept))[0]

    def put(self, layer: Layer, applied: Applied) -> None:
        model = self._models[1]
        dtype = model.constants[layer.weight].dtype
        model.constants[layer.weight] = applied["weight"].astype(dtype)
        if layer.is_changed:  # Other ops may read the same bias.
            bias = model.add_constant(layer.bias, applied["bias"].astype(dtype))
            node = next(node for node in model.graph.node if node.output[0] == layer.output)
            node.input[:] = [bias if name == layer.bias else name for name in node.input]

    def _open(self, wanted: Sequence[str]) -> list[Session]:
        # A feed also has the float model's random draws and choices.
        known = {**self._feeds[0], **next(iter(self._kept))[0]}
        parts = [hold(model, known, wanted).up_to(wanted) for model in self._models]
        at_hand = [value.name for value in parts[0].graph.input if value.name in known]
        for node in parts[0].graph.node:
            self._ahead.pop(node.output[0], None)
            at_hand += node.output
        needed = set(wanted).union(*self._ahead.values()) - {"", *self._models[0].views}
        return [Session(p, [n for n in at_hand if n in needed], self._providers) for p in parts]

    def go_to(self, names: Sequence[str]) -> dict[str, Pair]:
        """Gives these tensors flat, and without the padding."""
        sessions, kept = self._open(names), Batches(len(self._feeds))
        found: dict[str, list[Pair]] = {name: [] for name in names}
        for feed, known in zip(self._feeds, self._kept, strict=False):
            both = [s.run(feed | values) for s, values in zip(sessions, known, strict=True)]
            arrays = [{n: x for n, x in v.items() if isinstance(x, np.ndarray)} for v in both]
            if not kept.offer(arrays):
                break
            for name, pairs in found.items():
                exact, rounded = (unpadded(values[name], feed).ravel() for values in both)
                # An expert may get other tokens in the rounded model.
                pairs.append((exact, rounded if rounded.shape == exact.shape else exact))
        self._kept = kept
        return {name: (_join(pairs, 0), _join(pairs, 1)) for name, pairs in found.items()}


def _join(pairs: Iterable[Pair], side: int) -> Array:
    values = np.concatenate([pair[side] for pair in pairs], dtype=np.float32)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


def _find_streams(model: Model) -> dict[str, str]:
    """For each result that is only added to another tensor, that tensor."""
    streams: dict[str, str] = {}
    readers = model.count_readers()
    for node in reversed(model.graph.node):
        if kind_of(node) == "Add":
            a, b = node.input
            streams |= {x: other for x, other in ((a, b), (b, a)) if readers[x] == 1}
        elif kind_of(node) in ("Reshape", "Identity") and node.output[0] in streams:
            streams |= {x: streams[node.output[0]] for x in node.input[:1] if readers[x] == 1}
        elif attributes_of(node).get("alpha", 1) != 1:
            streams.pop(node.output[0], None)
    return streams


def _factor(rows: Array, is_centred: bool) -> Factor:
    """Where a bias is corrected, it takes up the errors' mean, so the weights need not."""
    rows = rows - rows.mean(0) if is_centred and len(rows) else rows
    return Factor(rows.T @ rows, max(len(rows), 1))


def _round(
    model: Model, layer: Layer, x: Pair, stream: Pair | None, factor: Factor, expressed: str
) -> Applied:
    weight, bias = model.constants[layer.weight], model.values_of(layer.bias)
    misses = (x[0] - x[1]) @ layer.turned(weight).T.astype(np.float32)
    if stream and stream[0].size == misses.size:
        misses += (stream[0] - stream[1]).reshape(misses.shape)
    means = None
    if layer.is_changed and bias is not None and len(misses):
        means, offsets = x[1].mean(0), misses.mean(0)
        bias, misses = bias.reshape(-1) + offsets, misses - offsets
    drift = misses.T @ x[1]
    return layer.round_blocks(weight, bias, means, factor=factor, drift=drift, expressed=expressed)


def round_in_turn(
    model: Model,
    layers: Sequence[Layer],
    feeds: Batches,
    expressed: Mapping[str, str],
    providers: Providers,
) -> Iterator[tuple[Layer, Applied]]:
    walk, streams = _Walk(model, feeds, providers), _find_streams(model)
    places = {node.output[0]: i for i, node in enumerate(model.graph.node)}
    groups: dict[str, list[Layer]] = {}
    for layer in sorted(layers, key=lambda layer: places.get(layer.input, -1)):
        groups.setdefault(layer.input, []).append(layer)
    for name, members in groups.items():
        added = [streams.get(layer.output, "") for layer in members]
        found = walk.go_to([*dict.fromkeys([name, *filter(walk.has_kept, added)])])
        width = members[0].turned(model.constants[members[0].weight]).shape[1]
        x = found[name][0].reshape(-1, width), found[name][1].reshape(-1, width)
        factors = {
            is_centred: _factor(x[1], is_centred) for is_centred in {m.is_changed for m in members}
        }
        for layer, stream in zip(members, map(found.get, added), strict=True):
            applied = _round(
                model, layer, x, stream, factors[layer.is_changed], expressed[layer.output]
            )
            walk.put(layer, applied)
            yield layer, applied
