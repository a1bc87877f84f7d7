"""The command on .npy files, beside `cat` reading the input and writing as much as the output."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE

import numpy as np
from measure import BUILD, processor, race

TYPE = "!quant.uniform<i8:f32, 0.03:3>"
SHAPES = {"64 values": (4, 16), "512 K": (509, 1031), "100 M": (24_419, 4096)}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), stdout=DEVNULL, check=True)


def calibrant(*arguments: object, output: Path | None = None) -> None:
    run(BUILD / "bin" / "calibrant", *arguments, *[output] * bool(output))
    if output:  # replacing a file would sync the new one
        output.unlink()


def read_and_write(source: Path, like: Path | None, output: Path) -> None:
    run("cat", source)
    if like:
        run("dd", "if=/dev/zero", f"of={output}", "bs=128K", "iflag=count_bytes", "status=none",
            f"count={like.stat().st_size}")  # fmt: skip
        output.unlink()


def compare(folder: Path, address: str) -> None:
    reals, stored, output = (folder / f"{name}.npy" for name in ("reals", "stored", "output"))
    print(f"\nThe command (ms; {processor()})\n")
    print("| Input | `observe` | reading | `quantize` | reading and writing |", end="")
    print(" `dequantize` | reading and writing |\n" + "|---" * 7 + "|")
    for name, shape in SHAPES.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.save(reals, values)
        np.save(stored, (values * 30).astype(np.int8))
        seconds = race(
            partial(calibrant, "observe", "run", name, reals, "--addr", address),
            partial(read_and_write, reals, None, output),
            partial(calibrant, "quantize", TYPE, reals, output=output),
            partial(read_and_write, reals, stored, output),
            partial(calibrant, "dequantize", TYPE, stored, output=output),
            partial(read_and_write, stored, reals, output),
        )
        print(f"| {name} |", *(f"{each * 1e3:.3g} |" for each in seconds), flush=True)


def main() -> None:
    command = [BUILD / "bin" / "calibrantd", "--listen", "127.0.0.1:0", "--http", "off"]
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as folder,
        subprocess.Popen(command, cwd=folder, stdout=PIPE, stderr=DEVNULL, text=True) as daemon,
    ):
        try:
            compare(Path(folder), next(daemon.stdout).split()[-1])
        finally:
            daemon.terminate()


if __name__ == "__main__":
    main()
