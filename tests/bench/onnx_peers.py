"""The peers' settings for each model, and the models that they make, which are slow and so kept."""

import fcntl
import json
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnxruntime
import quantizers
from onnx_models import CACHE, NEXT_TOKEN, Model, cached
from onnx_run import Outputs, run_all
from quantizers.by_onnxruntime import prepare

PEERS = {
    "onnxruntime": "quantize_static",
    "dynamic": "quantize_dynamic",
    "nncf": "NNCF",
    "aimet": "AIMET",
}
# Every peer runs models on ONNX Runtime, and so do the measures.
FOLDER = f"onnxruntime-{onnxruntime.__version__}"
NOT_MADE = "not made"


@dataclass
class Result:
    """A quantized model, or why there is none."""

    tool: str
    setting: str
    path: str
    failure: str | None = None
    snr_db: float = -99
    agreement: float = 0
    mb: float = 0
    seconds: float = 0  # to make it
    mib: float = 0  # the same
    said: dict[str, float | None] | None = None
    ms: float | None = None  # for one input, if it was timed in this run


@dataclass
class Trial:
    """Quantizes one model in any way, and judges the results on its test inputs."""

    model: Model

    @cached_property
    def wanted(self) -> Outputs:
        return run_all(self.model.path(), self.model.feeds("test"))

    def quantize(self, tool: str, source: Path, path: Path, **options: Any) -> Result:
        model, known = self.model, partial(Result, tool, describe(options), str(path))
        try:
            cost = quantizers.quantize(tool, source, path, model.feeds("calibration"), **options)
        except quantizers.QuantizerError as error:
            return known(failure=str(error))
        test = model.feeds("test")
        try:
            got = run_all(path, test)
        except Exception as error:  # ONNX Runtime's errors have no nearer base.
            return known(failure=f"its model does not run: {str(error).splitlines()[0][:300]}")
        return known(
            snr_db=model.snr_db(self.wanted, got),
            agreement=model.task.agreement(self.wanted, got, test),
            mb=path.stat().st_size / 1e6,
            **cost._asdict(),
        )


def describe(options: dict[str, Any]) -> str:
    words = (key if value is True else f"{key}={value}" for key, value in options.items())
    return ", ".join(words) or "defaults"


def settings_for(model: Model, every: bool) -> list[tuple[str, dict[str, Any]]]:
    """The settings that may be a peer's best. `every` adds those that have proved weaker."""
    products = {"products_only": True}

    def static(method: str, **options: Any) -> tuple[str, dict[str, Any]]:
        return "onnxruntime", {"method": method, "stride": 4, "avx2_safe": False, **options}

    def aimet(scheme: str = "tf_enhanced", **options: Any) -> tuple[str, dict[str, Any]]:
        return "aimet", {"scheme": scheme, **options}

    def smoothed(**options: Any) -> tuple[str, dict[str, Any]]:
        return "nncf", {"transformer": True, **options}

    usual = [("dynamic", {}), aimet(**products)]
    whole = [static("MinMax"), static("Percentile"), ("nncf", {}), aimet(equalize=True)]
    weaker = [static("Entropy"), static("Percentile", avx2_safe=True), aimet(), aimet("min_max")]
    if model.transformer:
        usual += [
            ("dynamic", {"matrices_only": True}),
            static("Percentile", **products),
            smoothed(),
        ]
        reads_text = "input_ids" in model.feeds("test")[0]
        (weaker if reads_text else usual).append(smoothed(smoothing=-1))
        (usual if model.task is NEXT_TOKEN else weaker).append(smoothed(smoothing=0.5))
        weaker += whole
    else:
        usual += [*whole, static("MinMax", **products)]
        weaker.append(static("Percentile", **products))
    return usual + weaker if every else usual


def make_peer(trial: Trial, tool: str, options: dict[str, Any], record: Path) -> None:
    name = f"{FOLDER}/{trial.model.name}/prepared.onnx"
    source = cached(name, partial(prepare, trial.model.path()))
    try:
        result = trial.quantize(tool, source, record.with_suffix(".onnx"), **options)
    except MemoryError:  # That is this machine's failure, so the next run tries again.
        return
    record.with_suffix(".draft").write_text(json.dumps(asdict(result)))
    record.with_suffix(".draft").rename(record)


def peers_of(trial: Trial, every: bool, make: bool, remake: bool) -> list[Result]:
    """What is kept. With `make`, that which is missing is made first."""
    folder, results = CACHE / FOLDER / trial.model.name, []
    folder.mkdir(parents=True, exist_ok=True)
    for tool, options in settings_for(trial.model, every):
        version, setting = quantizers.VERSIONS.get(tool, onnxruntime.__version__), describe(options)
        record = folder / f"{tool} {version}, {setting}.json"
        if remake or (make and not record.exists()):
            with record.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be making it.
                if remake or not record.exists():
                    record.unlink(missing_ok=True)
                    make_peer(trial, tool, options, record)
        path = str(record.with_suffix(".onnx"))
        if record.exists():
            results.append(Result(**json.loads(record.read_text()) | {"path": path}))
        else:
            results.append(Result(tool, setting, path, failure=NOT_MADE))
    return results
