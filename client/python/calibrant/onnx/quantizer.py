"""Solves a float model from its statistics until what an exporter makes of it meets the goal."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from calibrant import InvalidError, Run, Solution, UnsolvableError, needs, solve
from calibrant.onnx.check import Measured
from calibrant.onnx.graph import Graph, activations_of, describe
from calibrant.onnx.model import Model
from calibrant.onnx.runs import leave_gaps_in_float, read_run
from calibrant.onnx.session import Data, Providers
from calibrant.onnx.statistics import Calibration, summarize_weights
from calibrant.onnx.weights import Rounder
from calibrant.onnx.writing import is_all_float
from calibrant.solver import ONNX_TARGET, SummaryLike, require_fit

# A model that misses its goal is solved again with its error allowed for, and this much more.
_MARGINS_DB = (1, 3, 8, 20, 60)
_ONE_SOURCE = "give one of data, run, summaries and solution"
_NO_SOURCE = "the target quantizes activations, so give data (a few real inputs) or a run"

Written = TypeVar("Written")


@dataclass
class Sources:
    """Where the statistics come from."""

    data: Data | None = None
    run: Run | str | None = None
    address: str | None = None
    attempt: str | None = None
    summaries: Mapping[str, SummaryLike] | None = None
    solution: Solution | None = None
    steps: tuple[int | None, int | None] | None = None

    @property
    def count(self) -> int:
        """Beside a run or a solution, data only serves to round and to check."""
        n = sum(source is not None for source in (self.run, self.summaries, self.solution))
        return n + (self.data is not None and self.run is None and self.solution is None)

    def checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The solver's options that are set. Raises InvalidError if these do not go together."""
        if self.count > 1:
            raise InvalidError(_ONE_SOURCE)
        if self.run is None and (self.steps is not None or self.attempt is not None):
            raise InvalidError(f"{'attempt' if self.steps is None else 'steps'} needs a run")
        given = {key: value for key, value in options.items() if value is not None}
        if self.solution is not None and given:
            raise InvalidError(f"a solution is solved already, so it takes no {next(iter(given))}")
        return given


def _shortfall_db(solution: Solution) -> float:
    predicted = solution.get("predicted", {})
    goal = predicted.get("goal_db")
    return 0 if goal is None else float(goal - (solution.get("measured") or predicted)["snr_db"])


class Quantizer:
    """`limits` gives the overrides that leave in float what the exporter cannot quantize.
    `default_target` also takes the place of the one that a run has by default."""

    def __init__(
        self,
        model: Model,
        sources: Sources,
        options: Mapping[str, Any],
        *,
        default_target: str = ONNX_TARGET,
        limits: Callable[[Graph], Iterable[Mapping[str, Any]]] = lambda _: (),
        progress: bool | None = None,
        providers: Providers = None,
    ) -> None:
        self.graph = graph = describe(model)
        self._sources, self._summaries = sources, sources.summaries
        self._origin: dict[str, Any] = {"steps": None}
        self._options = {"target": default_target, **options}
        if sources.run is not None:
            recorded = read_run(
                sources.run, sources.address, model, graph, sources.steps, sources.attempt
            )
            if recorded.target and recorded.target != ONNX_TARGET:
                self._options = {"target": recorded.target, **options}
            self._summaries, self._origin = recorded.summaries, recorded.origin
            leave_gaps_in_float(graph, recorded, self._options)
        if sources.solution is None and (overrides := list(limits(graph))):
            graph["overrides"] = [*(graph.get("overrides") or ()), *overrides]
        self.wanted = needs(graph, **self._options)
        self._weights = summarize_weights(model, graph, self.wanted)
        if sources.solution is not None:
            require_fit(sources.solution, graph, self._weights)
        if sources.solution is not None or sources.run is not None:
            self.wanted |= {"activations": {}, "gains": {}}
        self.calibration = None
        if sources.data is not None:
            self.calibration = Calibration(
                model,
                graph,
                self.wanted,
                sources.data,
                holds_out=True,
                progress=progress,
                providers=providers,
            )
            self._options.setdefault("rounding", "compensated")
            if sources.run is None:
                self._summaries = self.calibration.summarize(lambda: self._weights, self._options)
        fitted = self.calibration.fitted if self.calibration else None
        self.rounder = Rounder(model, fitted, providers)

    def _solve(self, correction_db: float) -> Solution:
        # What was measured takes the place of the caller's guess.
        options = self._options | ({"correction_db": correction_db} if correction_db else {})
        try:
            return solve(self.graph, self._summaries, self._weights, **options) | self._origin
        except UnsolvableError as error:
            faulty = {fault["tensor"] for fault in error.faults} & set(activations_of(self.graph))
            if faulty and not self._sources.count:
                raise InvalidError(_NO_SOURCE) from None
            if self._sources.run is not None and faulty - set(self._summaries or ()):
                hint = "Is this the model that filled the run? `watch` needs its example inputs."
                raise UnsolvableError(f"{error}. {hint}", error.faults) from None
            raise

    def meet_goal(
        self, write: Callable[[Solution], tuple[Written, Measured]]
    ) -> tuple[Solution, Written]:
        """The first model that is measured to meet the goal, or else the best."""

        def make(solved: Solution) -> tuple[Solution, Written]:
            written, measured = write(solved)
            kept = {key: value for key, value in solved.items() if key != "measured"}
            return kept | ({"measured": measured} if measured else {}), written

        if self._sources.solution is not None:
            return make(self._sources.solution)
        best = latest = make(self._solve(0))
        for margin in _MARGINS_DB:
            predicted, measured = latest[0].get("predicted", {}), latest[0].get("measured")
            # The solver has no remedy left once it predicts a miss itself.
            if (
                not measured
                or _shortfall_db(latest[0]) <= 0
                or predicted["snr_db"] < predicted["goal_db"]
            ):
                break
            error = predicted.get("uncorrected_snr_db", predicted["snr_db"]) - measured["snr_db"]
            latest = make(self._solve(min(error + margin, 200)))
            best = min(best, latest, key=lambda made: _shortfall_db(made[0]))
        return best

    def warn(self, solution: Solution) -> None:
        """Of a result that falls short, at the line that called the exporter."""
        if is_all_float(solution):
            causes = {f"{op['kind']}: {op['reason']}": 0 for op in solution["float_ops"]}
            warnings.warn(f"nothing was quantized. {'; '.join([*causes][:5])}", stacklevel=3)
            return
        if (missing := _shortfall_db(solution)) > 0.05:
            goal = solution["predicted"]["goal_db"]
            message = f"the model misses its goal of {goal:g} dB by {missing:.1f} dB"
            warnings.warn(message, stacklevel=3)
        if self.calibration and "measured" not in solution:
            warnings.warn("the model is unchecked: no output has values that compare", stacklevel=3)
