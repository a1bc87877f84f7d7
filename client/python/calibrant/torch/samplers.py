"""The two ways to observe a call: on a model's exported graph, or on its modules."""

import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from calibrant._masks import KEEP
from calibrant._native import Summary
from calibrant.errors import InvalidError
from calibrant.solver import Graph, needs
from calibrant.torch import isolate, modules, reduce
from calibrant.torch.calls import Call
from calibrant.torch.gains import Gain, Gains
from calibrant.torch.reduce import Options, Reduction
from calibrant.watching.failures import Failures, WatchWarning, first_line
from calibrant.watching.recorder import Recorder
from calibrant.watching.schedule import ENOUGH, KeptInputs

if TYPE_CHECKING:
    from calibrant.torch.export import Export

_PLAIN = {Tensor, bool, int, float, str, type(None)}
_FIRST_GAINS_STEP = 64


def _on_host(value: Any) -> tuple[Callable[[], Any], int, int]:
    """Copies a value's tensors to the host. Gives a call that restores it, its bytes and rows."""
    leaves, structure = tree_flatten(value)
    devices = {i: leaf.device for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    with isolate.unseen():
        leaves = [reduce.to_host(x) if i in devices else x for i, x in enumerate(leaves)]

    def restore() -> Any:
        for i, device in devices.items():
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
            leaves[i] = leaves[i].to(device)
        return structure.unflatten(leaves)

    rows = next((len(leaves[i]) for i in devices if leaves[i].ndim and not leaves[i].is_nested), 1)
    return restore, sum(leaves[i].nbytes for i in devices), rows


def _masked(tensor: Tensor, keep: Tensor | None, options: Options) -> Options:
    mask = reduce.mask_for(tensor, keep, options.get("moments_axis"))
    return options if mask is None else options | {"keep": mask}


def _form_of(graph: Graph) -> Any:
    """What must stay the same for the samples of two graphs to merge."""
    tensors = {name: (t.get("weight"), t.get("shape")) for name, t in graph["tensors"].items()}
    return tensors, [(op["op"], op["inputs"], op["outputs"]) for op in graph["ops"]]


class GraphSampler:
    """Runs the exported graph on a call's inputs beside the job, and follows the model."""

    is_sharded = False

    def __init__(self, export: "Export", target: Any) -> None:
        self._target, self.kept = target, KeptInputs()
        self._take(export)
        self._gains_step, self._export_step = _FIRST_GAINS_STEP // 4, 0

    def _take(self, export: "Export") -> None:
        self.export, self.graph = export, export.graph
        self._needs: Any = needs(export.graph, target=self._target, any_target=True)
        self._gains: Gains | None = Gains(export, self._needs)
        self._structure = modules.structure_of(export.model)
        self._settings = modules.settings_of(export.model)
        self._renew()

    def _renew(self) -> None:
        self.kept.renew()
        self._weights_step, self._has_news, self._has_gains = -1, True, False
        self._last_seen: tuple[Any, list[float]] | None = None

    def follow(self, recorder: Recorder, step: int, must: bool = True) -> bool:
        """Takes the graph again if the model has changed, and says whether the graph is current.

        Unless it `must`, it looks only where an attribute hints at a change, and exports seldom: a
        number that is annealed changes at every step.
        """
        export = self.export
        settings = modules.settings_of(export.model)
        has_hint = settings != self._settings
        if modules.structure_of(export.model) == self._structure:
            if not (must or has_hint):
                return True
            inputs = self.kept.latest(1)[0][0] if self.kept else export.example_inputs
            if export.is_current(inputs):
                self._settings = settings
                return True
            if not must and step < self._export_step:
                return False
        self._export_step = 4 * step + _FIRST_GAINS_STEP
        weights_step, again = self._weights_step, export.again()
        # A change that gave no hint may be old, and the samples since then wrong.
        is_another = not has_hint or _form_of(again.graph) != _form_of(export.graph)
        self._take(again)
        recorder.redescribe(is_another or weights_step == step)
        return True

    def _observe(
        self, recorder: Recorder, step: int, inputs: dict[str, Tensor], keep: Tensor | None
    ) -> None:
        def visit(name: str, tensor: Tensor) -> Tensor:
            options = _masked(tensor, keep, self._needs["activations"].get(name, {}))
            recorder.put(name, reduce.start(tensor, options), step, weight=False)
            if self._gains:
                self._gains.add_signal(name, tensor, keep)
            return tensor

        self.export.run(self.export.activations, inputs, visit)

    def _measure_gains(
        self, recorder: Recorder, step: int, batches: Iterable[Any], passes: int
    ) -> None:
        def put(name: str, gain: Gain) -> None:
            recorder.put(name, gain, step, weight=name in self.export.weights.names)

        if not (gains := self._gains):
            return
        self._gains_step, self._has_gains = max(self._gains_step, step), True
        try:
            for inputs, keep in batches:
                gains.measure(inputs, keep, passes, put)
            gains.forget_signals()
        except Exception as error:
            self._gains = None
            message = f"the backward pass failed, so gains will be estimated: {first_line(error)}"
            warnings.warn(message, WatchWarning, stacklevel=1)

    def _observe_weights(self, recorder: Recorder, step: int) -> None:
        def visit(name: str, tensor: Tensor) -> Tensor:
            options = self._needs["weights"].get(name, {"histogram": False})
            recorder.put(name, reduce.start(tensor, options), step, weight=True)
            return tensor

        if step != self._weights_step:
            self.export.run(self.export.weights, {}, visit)
            self._weights_step = step

    def sample(
        self, recorder: Recorder, step: int, call: Call, keep: Tensor | None, compiled: bool
    ) -> None:
        if not self.follow(recorder, step, must=False):
            self.put_aside(call, keep)
            return
        inputs = self.export.inputs_of(call)
        self._observe(recorder, step, inputs, keep)
        self._observe_weights(recorder, step)
        self.kept.put(*_on_host((inputs, keep)), is_observed=True)
        self._has_news = True
        # A job that is killed has these. They are rare, since each costs several steps.
        if step >= 4 * self._gains_step:
            self._measure_gains(recorder, step, [(inputs, keep)], ENOUGH // 2)

    def put_aside(self, call: Call, keep: Tensor | None) -> bool:
        self.kept.put(*_on_host((self.export.inputs_of(call), keep)))
        self._has_news = True
        return True

    def catch_up(self, recorder: Recorder, step: int, is_thorough: bool) -> None:
        self.follow(recorder, step)
        moment, checksum = (step, recorder.n_updates), self.export.checksum()
        # Weights that were not trained to, as the best checkpoint's, do not fit the last steps.
        if self._last_seen and self._last_seen[0] == moment and self._last_seen[1] != checksum:
            if not is_thorough:  # A job may swap in an average of its weights only to save it.
                return
            self._renew()
            recorder.redescribe(is_another=True)
        self._last_seen = moment, checksum
        if self._gains:  # The outputs may have been much weaker at earlier steps.
            self._gains.forget_signals()
        for inputs, keep in self.kept.take(is_thorough):
            self._observe(recorder, step, inputs, keep)
        self._observe_weights(recorder, step)
        is_due = is_thorough or not self._has_gains or step >= 2 * self._gains_step
        if self._has_news and self.kept and is_due:
            self._has_news = False
            # A classifier's gains come mostly from the few examples that it is unsure of.
            shapes = (
                self.graph["tensors"][name].get("shape", ()) for name in self.graph["outputs"]
            )
            takes_all = is_thorough and all(len(shape) <= 2 for shape in shapes)
            batches = self.kept.latest(len(self.kept) if takes_all else ENOUGH)
            self._measure_gains(recorder, step, batches, -(-ENOUGH // len(batches)))

    def kept_calls(self) -> list[tuple[Call, Tensor | None]]:
        return [(self.export.call_of(inputs), keep) for inputs, keep in self.kept]

    def feeds(self) -> list[dict[str, Any]]:
        """The kept inputs, as the ONNX model takes them, with their masks."""
        return [
            self.export.feed_of(inputs) | {KEEP: None if keep is None else keep.bool().cpu()}
            for inputs, keep in self.kept
        ]


class ModuleSampler:
    """Hooks every module for the length of one call."""

    graph: Graph | None = None

    def __init__(self, model: nn.Module, shards: modules.Shards, failures: Failures) -> None:
        self._model, self._shards, self._guard = model, shards, failures.guard
        self._weights_step = -1
        self.kept, self._sampled_ids = KeptInputs(), KeptInputs()
        self._finish: Callable[[], None] | None = None

    def _observe_weights(self, recorder: Recorder, step: int, name: str, module: nn.Module) -> None:
        with self._guard(), isolate.unseen():
            for key, weight, options in modules.weights_of(name, module):
                if (part := modules.local_part(weight)) is not None:
                    if place := self._shards.get(key):
                        options |= {"whole_shape": place[0], "offset": place[1]}
                    recorder.put(key, reduce.start(part[0], options | part[1]), step, weight=True)

    def _hook(self, recorder: Recorder, step: int, keep: Tensor | None) -> modules.Visitor:
        # One module's output is the next one's input, and is summarized once.
        seen: dict[int, tuple[weakref.ref[Tensor], int, Summary | Reduction]] = {}
        wants_weights, self._weights_step = step != self._weights_step, step
        axes = {
            f"{name}.input".lstrip("."): modules.channel_axis_of(module)
            for name, module in modules.named_modules(self._model).items()
        }

        def summarize(tensor: Tensor, axis: int | None) -> Summary | Reduction:
            same, version, started = seen.get(id(tensor), (None, 0, None))
            if (
                axis is None
                and started
                and same
                and same() is tensor
                and version == tensor._version
            ):
                return started
            if (part := modules.local_part(tensor)) is None:
                raise ValueError("it is a partial sum over ranks")
            # A rank's part may lack channels.
            is_whole = not part[1] and not self._shards
            options: Options = {"moments_axis": axis} if axis is not None and is_whole else {}
            started = reduce.start(part[0], _masked(part[0], keep, options))
            if axis is None and not tensor.is_inference():
                seen[id(tensor)] = weakref.ref(tensor), tensor._version, started
            return started

        def visit(name: str, tensor: Tensor) -> Tensor:
            with self._guard(), isolate.unseen():
                recorder.put(name, summarize(tensor, axes.get(name)), step, weight=False)
            return tensor

        def on_first_call(name: str, module: nn.Module) -> None:
            if wants_weights:
                self._observe_weights(recorder, step, name, module)

        def finish() -> None:
            self._finish = None
            visitor.remove()
            last.remove()
            if not modules.is_flat(self._model):
                for name, module in modules.named_modules(self._model).items():
                    if name not in visitor.calls:
                        on_first_call(name, module)

        visitor = modules.Visitor(self._model, visit, on_first_call)
        last = self._model.register_forward_hook(lambda *_: self._unhook(), always_call=True)
        self._finish = finish
        return visitor

    def _unhook(self) -> None:
        if self._finish:
            self._finish()

    def sample(
        self, recorder: Recorder, step: int, call: Call, keep: Tensor | None, compiled: bool
    ) -> None:
        # A language model is rounded on its token ids, and a short job has only sampled ones.
        leaves = tree_leaves(call)
        if {type(leaf) for leaf in leaves} <= _PLAIN and not any(map(modules.is_float, leaves)):
            self._sampled_ids.put(*_on_host((call, keep)))
        if (
            compiled
            or modules.has_compiled_parts(self._model)
            or modules.has_fast_path(self._model)
        ):
            self._sample_apart(recorder, step, call, keep, alone=False)
        else:
            self._sample_within(recorder, step, call, keep)

    def _sample_within(
        self, recorder: Recorder, step: int, call: Call, keep: Tensor | None
    ) -> None:
        """Observes the call that is beginning."""
        self._unhook()
        visitor = self._hook(recorder, step, keep)
        # A new hook misses the call that has begun, unless that is of a wrapper around the root.
        if modules.named_modules(self._model)[""] is self._model:
            visitor.enter("", self._model, *call)

    def _sample_apart(
        self, recorder: Recorder, step: int, call: Call, keep: Tensor | None, alone: bool
    ) -> None:
        """Observes a call of its own, where hooks would not run or would change the kernels."""
        model = self._model
        if any(isinstance(leaf, set) for leaf in tree_leaves(call)):
            raise ValueError("a compiled call may hold only tensors, numbers, text and containers")
        is_float32 = {p.dtype for p in model.parameters()} == {torch.float32}

        def copy(x: Tensor) -> Tensor:
            # The job's autocast may not reach here, and with it the model took narrow floats.
            return x.float().clone() if is_float32 and x.is_floating_point() else x.clone()

        self._unhook()
        with (
            isolate.as_exported(isolate.devices_of(model)),
            isolate.with_scratch_state(model),
            torch.compiler.set_stance("force_eager"),
            isolate.without_collectives() if alone else nullcontext(),
        ):
            args, kwargs = tree_map_only(Tensor, copy, call)
            self._hook(recorder, step, keep)
            try:
                model(*args, **kwargs)
            finally:
                self._unhook()

    def kept_calls(self) -> list[tuple[Call, Tensor | None]]:
        return [*self._sampled_ids, *self.kept]

    @cached_property
    def is_sharded(self) -> bool:
        """Then one rank cannot run the model alone, so nothing is put aside for later."""
        return bool(self._shards) or modules.is_sharded(self._model)

    def put_aside(self, call: Call, keep: Tensor | None) -> bool:
        # A copy of the tensors must be a copy of all of it.
        if not {type(leaf) for leaf in tree_leaves(call)} <= _PLAIN:
            return False
        self.kept.put(*_on_host((call, keep)))
        return True

    def catch_up(self, recorder: Recorder, step: int, is_thorough: bool) -> None:
        self._unhook()
        # One rank's shards alone would hide the whole weights of the last sample.
        if step != self._weights_step and not self.is_sharded:
            self._weights_step = step
            for name, module in modules.named_modules(self._model).items():
                self._observe_weights(recorder, step, name, module)
        with isolate.in_eval_mode(self._model):
            for call, keep in self.kept.take(is_thorough):
                self._sample_apart(recorder, step, call, keep, alone=True)


Sampler = GraphSampler | ModuleSampler


def try_export(
    model: nn.Module, example: Any, options: Mapping[str, Any], target: Any
) -> "Export | str":
    """The export, or why the model is observed by module. Warnings point at `watch`'s caller."""
    if example is None:
        return "it was watched without example inputs"
    if modules.is_sharded(model):
        warnings.warn("a sharded model is observed by module", WatchWarning, stacklevel=3)
        return "the model is sharded"
    from calibrant.torch.export import Export

    try:
        export = Export(model, example, options)
    except InvalidError as error:
        message = f"{error}\n  Meanwhile it is observed by module."
        warnings.warn(message, WatchWarning, stacklevel=3)
        return str(error)
    wanted = needs(export.graph, target=target)
    if names := [
        n for n in export.unconfirmed if n in wanted["activations"] or n in wanted["weights"]
    ]:
        message = f"{len(names)} tensors could not be matched to the ONNX model, and are left out"
        warnings.warn(f"{message}: {', '.join(names[:10])}", WatchWarning, stacklevel=3)
    return export
