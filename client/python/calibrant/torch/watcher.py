"""`watch`: one line in a training script."""

import inspect
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from calibrant import _masks, llm
from calibrant.client import Client, Run, Target, connect
from calibrant.errors import InvalidError
from calibrant.llm import targets
from calibrant.solver import ONNX_TARGET, Solution
from calibrant.torch import calls, entries, fake, hook, isolate, modules
from calibrant.torch.calls import Call
from calibrant.torch.samplers import GraphSampler, ModuleSampler, Sampler, try_export
from calibrant.watching import ranks
from calibrant.watching.failures import Failures
from calibrant.watching.recorder import Recorder, check_daemon
from calibrant.watching.schedule import Schedule

if TYPE_CHECKING:
    from calibrant.pt2e import Converted
    from calibrant.torch.export import Export

Keep = str | Callable[..., Tensor | None] | Literal[False] | None

# A job may step several optimizers for one call of a model.
_IDLE_UPDATES = 8


def _mask_of(model: nn.Module, keep: Keep, call: Call) -> Tensor | None:
    if callable(keep):
        return keep(*call[0], **call[1])
    if keep is False:
        return None
    mask = calls.named(model, call).get(keep or _masks.ATTENTION_MASK)
    return mask if keep or _masks.is_padding_mask(mask) else None


@dataclass
class _Options:
    keep: Keep
    target: Target
    export: Mapping[str, Any]
    shards: modules.Shards
    wants_graph: bool


class Watcher(Recorder):
    """What `watch` gives. It closes by itself when the process ends."""

    def __init__(
        self,
        model: nn.Module,
        name: str | None,
        client: Client,
        open_run: Callable[[], Run],
        export: "Export | str",
        schedule: Schedule,
        options: _Options,
    ) -> None:
        failures = Failures(lambda: f'run "{self.name}": step {schedule.step}')
        super().__init__(name, client, open_run, schedule, failures)
        self._options = options
        self._scout: entries.Scout | None = None
        self._calls_at_update = self._n_idle_updates = 0
        self._unhook: Callable[[], None] = lambda: None
        self._unhook_state = self._unhook
        self._attach(model, export)
        self._optimizer_hook = register_optimizer_step_post_hook(self._on_optimizer_step)

    def _attach(self, model: nn.Module, export: "Export | str") -> None:
        self.model = model
        self._sampler: Sampler = (
            ModuleSampler(model, self._options.shards, self._failures)
            if isinstance(export, str)
            else GraphSampler(export, self._options.target)
        )
        self._why_by_module = export if isinstance(export, str) else ""
        self._listen(model, lambda call: call)
        self._unhook_state()
        self._unhook_state = hook.attach_to_state(model, self._on_state)

    def _listen(self, module: nn.Module, translate: Callable[[Call], Call]) -> None:
        def on_call(call: Call, training: bool, compiled: bool) -> None:
            self._on_call(translate(call), training, compiled)

        self._unhook()
        self._unhook = hook.attach(module, hook.Listener(self._schedule.passes_over, on_call))

    def _detach(self) -> None:
        self._unhook()
        self._unhook_state()
        self._optimizer_hook.remove()
        if self._scout:
            self._scout.stop()

    def _describe(self, run: Run) -> None:
        run.set_graph(self._sampler.graph, self._options.target, wait=False)

    def _on_call(self, call: Call, training: bool, compiled: bool) -> None:
        def sample(is_due: bool) -> None:
            mask = _mask_of(self.model, self._options.keep, call)
            if is_due or not self._sampler.put_aside(call, mask):
                self._sampler.sample(self, self.step, call, mask, compiled)
            self._schedule.n_kept = self._sampler.kept.size

        if not self._was_called:
            self._schedule.on_host = all(d.type == "cpu" for d in isolate.devices_of(self.model))
            self._schedule.shards = isolate.n_ranks() if self._sampler.is_sharded else 0
        self._record(training, sample)

    def _listen_at_part(self) -> bool:
        """At the one that the model hands its inputs to, if there is such a part."""
        if not isinstance(self._sampler, GraphSampler):
            return False
        if proxy := entries.find_proxy(self._follow().export):
            self._listen(*proxy)
        return bool(proxy)

    def _take_over(self, entry: entries.Entry) -> None:
        """Listens where a scout saw the job enter, and keeps the inputs that it saw."""
        with self._failures.guard():
            if not self._sampler.is_sharded and (entry.is_called or self._listen_at_part()):
                mask = _mask_of(self.model, self._options.keep, entry.example)
                if self._sampler.put_aside(entry.example, mask):
                    _ = self.run
                    self._was_called = self._has_sampled = True

    def _on_optimizer_step(self, optimizer: Optimizer, *_: object) -> None:
        schedule = self._schedule
        schedule.on_optimizer_step()
        is_idle = schedule.n_calls == self._calls_at_update and not self._n_pauses
        self._calls_at_update = schedule.n_calls
        self._n_idle_updates = self._n_idle_updates + 1 if is_idle else 0
        if not (is_idle or self._scout) or not self._is_live:
            return
        if not self._scout and self._n_idle_updates != (_IDLE_UPDATES if schedule.n_calls else 1):
            return
        trained = {id(p) for group in optimizer.param_groups for p in group["params"]}
        if trained.isdisjoint(map(id, self.model.parameters())):
            self._n_idle_updates = 0
        else:
            with self._failures.guard():
                self._find_entry()

    def _find_entry(self) -> None:
        """The model is trained and not called. Its job calls a part of it, or its forward()."""
        if self._listen_at_part():
            return
        if not (scout := self._scout):
            self._scout = entries.Scout(self.model)
            return
        self._scout, entry = None, scout.stop()
        if entry and entry.model is self.model and entry.is_called:
            return
        wants_graph = self._options.wants_graph
        if not entry or entry.model is self.model or not (entry.is_called or wants_graph):
            raise InvalidError(
                "the model is trained but never called, so nothing is observed; call the model "
                "itself and not its forward() or its parts, or watch the part that is called"
            )
        example, options = entry.example if wants_graph else None, self._options
        self._attach(entry.model, try_export(entry.model, example, options.export, options.target))
        self.redescribe(is_another=True)
        self._take_over(entry)

    def _sample_kept(self, is_thorough: bool) -> None:
        self._sampler.catch_up(self, self.step, is_thorough)

    def _follow(self) -> GraphSampler:
        """The sampler, with the graph of the model as it is now."""
        if not isinstance(self._sampler, GraphSampler):
            raise InvalidError(
                f'run "{self.name}" is observed by module, so it has no ONNX model; export the '
                "model yourself, and give that file and the run to calibrant.onnx.quantize. "
                f"The cause: {self._why_by_module}"
            )
        with self._lock, self._sampling():
            self._sampler.follow(self, self.step)
        return self._sampler

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the ONNX model whose names the run has, with the current weights, and flushes."""
        self._follow().export.save(path)
        self.store_or_warn()

    def quantize(self, path: str | os.PathLike[str], **options: Any) -> Solution:
        """Writes the model as it is now in QDQ form, and checks it on the kept inputs.

        The options and the result are those of `calibrant.onnx.quantize`. For a language model's
        target, a folder or a GGUF, it is `calibrant.llm.quantize` on the kept inputs instead.
        For a .pte or .tflite file it is `calibrant.pt2e.quantize`, and the option `example_inputs`
        sets the file's shapes.
        """
        if targets.is_meant("", self._options.target):
            options = {"target": self._options.target} | options
        with self._failures.blame():
            if targets.is_meant(path, options.get("target")):
                return self._quantize_language_model(path, options)
            return self._quantize_graph(Path(path), options)

    def _quantize_graph(self, path: Path, options: Any) -> Solution:
        from calibrant.onnx.export import quantize, require_place

        require_place(path)
        if path.suffix in (".pt", ".pth", ".pt2", ".safetensors"):
            message = f"{path} will be an ONNX model; for a PyTorch module, use fake_quantize()"
            warnings.warn(f"{message} or to_pt2e()", stacklevel=3)
        sampler = self._follow()
        self.flush()
        if path.suffix in (".pte", ".tflite"):
            from calibrant.pt2e.export import quantize_export

            feeds = sampler.feeds() or None
            return quantize_export(sampler.export, path, feeds, run=self.run, **options)
        with tempfile.TemporaryDirectory(prefix=".calibrant-", dir=path.parent) as folder:
            sampler.export.save(exported := Path(folder, "float.onnx"))
            return quantize(exported, path, sampler.feeds() or None, run=self.run, **options)

    def to_pt2e(self, **options: Any) -> "Converted":
        """What `calibrant.pt2e.convert` gives for the model as it is now, and the kept inputs."""
        from calibrant.pt2e.export import convert_export

        sampler = self._follow()
        self.flush()
        with self._failures.blame():
            return convert_export(sampler.export, sampler.feeds() or None, run=self.run, **options)

    def _quantize_language_model(self, path: str | os.PathLike[str], options: Any) -> Solution:
        kept = [
            {"input_ids": calls.named(self.model, call).get("input_ids"), "attention_mask": keep}
            for call, keep in self._sampler.kept_calls()
        ]
        with self.paused():
            return llm.quantize(self.model, path, **({"data": kept} | options))

    def fake_quantize(self, solution: Solution | None = None) -> nn.Module:
        """The model with a solution applied, by default that of `solve()`."""
        solution = self.solve() if solution is None else solution
        if isinstance(self._sampler, GraphSampler):
            return fake.QuantizedGraph(self._follow().export, solution)
        return fake.fake_quantize(self.model, solution)


def watch(
    model: nn.Module,
    example_inputs: Any = None,
    *,
    run: str | None = None,
    client: Client | None = None,
    first_step: int = 0,
    step: Callable[[], int] | None = None,
    every: int | None = None,
    keep: Keep = None,
    target: Target = ONNX_TARGET,
    export_options: Mapping[str, Any] | None = None,
    shards: modules.Shards | None = None,
    attempt: str | None = None,
    alone: bool = False,
) -> Watcher:
    """Streams the statistics of sampled calls of `model` to a run, and changes nothing in the job.

    With `example_inputs` (a tensor, a tuple of arguments or a dict of keywords) it observes every
    tensor of the model's ONNX export; without, each module's inputs, outputs and weights.
    docs/torch.md has the options.
    """
    if first_step < 0 or (every is not None and every < 1):
        raise InvalidError(f"first_step is {first_step} and every is {every}; use 0 and 1 or more")
    model, daemon = isolate.unwrap(model), client or connect()
    if isinstance(keep, str):
        parameters = inspect.signature(model.forward).parameters
        if keep not in parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            raise InvalidError(f'keep is "{keep}", which is no argument of the model\'s forward()')
    check_daemon(daemon, run, attempt)
    options = _Options(keep, target, export_options or {}, shards or {}, example_inputs is not None)
    export = try_export(model, example_inputs, options.export, target)
    schedule = Schedule(first_step or (step() if step else 0), every, step)

    def open_run() -> Run:
        return ranks.open_run(daemon, run, attempt, alone, isolate.process_group())

    return Watcher(model, run, daemon, open_run, export, schedule, options)
