"""Runs a quantized model on batches, beside the float one."""

import math
from typing import Any

from calibrant import Error, InvalidError
from calibrant._masks import unpadded
from calibrant.onnx.comparison import TensorError
from calibrant.onnx.model import Model
from calibrant.onnx.session import Providers, Session
from calibrant.onnx.statistics import Calibration
from calibrant.solver import Needs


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


def check(
    original: Model,
    written: Model,
    wanted: Needs,
    calibration: Calibration | None,
    providers: Providers,
) -> dict[str, Any] | None:
    """Loads the model, and measures its float outputs if there are batches."""
    session = _open(original, written, list(wanted["outputs"]), providers)
    if session is None or calibration is None:
        return None
    errors: dict[str, TensorError] = {}
    batches = calibration.held_out or calibration.first
    for feed, outputs in batches:
        got = session.run(feed)
        for name, values in outputs.items():
            error = errors.setdefault(name, TensorError(name, ""))
            values, found = unpadded(values, feed), unpadded(got[name], feed)
            error.add(values, found, wanted["outputs"][name]["centred"])
    # JSON has no infinity, and the solver calls 200 dB exact.
    ratios = {
        n: round(min(max(e.snr_db, -200), 200), 1)
        for n, e in errors.items()
        if not math.isnan(e.snr_db)
    }
    if not ratios:
        return None
    return {
        "snr_db": min(ratios.values()),
        "outputs": ratios,
        "batches": len(batches),
        "held_out": bool(calibration.held_out),
    }
