"""Runs a quantized model on batches, beside the float one."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from calibrant import Error, InvalidError
from calibrant._masks import mask_for
from calibrant.onnx.choices import hold, results_of
from calibrant.onnx.comparison import TensorError
from calibrant.onnx.model import Model
from calibrant.onnx.session import Providers, Session
from calibrant.onnx.statistics import Calibration, Feed
from calibrant.solver import Needs

Measured = dict[str, Any] | None


def _open(
    original: Model, written: Model, names: list[str], providers: Providers
) -> Session | None:
    """None if the runtime cannot load the float model either, as with an op of the user's own."""
    try:
        return Session(written, names, providers)
    except InvalidError as error:
        try:
            Session(original, (), providers)
        except InvalidError:
            return None
        raise Error(f"nothing was written, as the quantized model is faulty. {error}") from error


def _ratios(errors: dict[str, TensorError]) -> dict[str, float]:
    """JSON has no infinity, and the solver calls 200 dB exact."""
    return {
        name: round(min(max(error.snr_db, -200), 200), 1)
        for name, error in errors.items()
        if not math.isnan(error.snr_db)
    }


def measure(
    run: Callable[[Feed], Feed], batches: Iterable[tuple[Feed, Feed]], wanted: Needs
) -> Measured:
    """Each batch is a feed and the float model's outputs. None if no output compares."""
    errors: dict[str, TensorError] = {}
    padded: dict[str, TensorError] = {}
    n_batches = 0
    for feed, outputs in batches:
        got = run(feed)
        n_batches += 1
        for name in (name for name in outputs if name in got):
            error = errors.setdefault(name, TensorError(name, ""))
            values, found = outputs[name], got[name]
            centred = name in wanted["outputs"] and wanted["outputs"][name]["centred"]
            keep = mask_for(values, feed, -1)
            if keep is not None and found.shape == values.shape:
                padding = padded.setdefault(name, TensorError(name, ""))
                padding.add(values[~keep], found[~keep], centred)
                values, found = values[keep], found[keep]
            error.add(values, found, centred)
    if not (ratios := _ratios(errors)):
        return None
    measured = {"snr_db": min(ratios.values()), "outputs": ratios, "batches": n_batches}
    if at_padding := _ratios(padded):
        measured["padding_db"] = min(at_padding.values())
    return measured


def check(
    original: Model,
    written: Model,
    wanted: Needs,
    calibration: Calibration | None,
    providers: Providers,
) -> Measured:
    """Loads the model, and measures its float outputs if there are batches."""
    session = _open(original, written, list(wanted["outputs"]), providers)
    if session is None or calibration is None:
        return None
    batches, choices = calibration.held_out or calibration.first, calibration.choices
    if choices.held or choices.judged:
        feed, outputs = batches[0]
        held = hold(written, {name: feed[name] for name in choices.held}, outputs)
        session = Session(held, results_of(held, outputs), providers)
    if not (measured := measure(session.run, batches, wanted)):
        return None
    measured["held_out"] = bool(calibration.held_out)
    return measured | ({"choices": choices.held} if choices.held else {})
