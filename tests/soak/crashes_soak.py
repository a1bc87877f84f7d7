"""1,000 SIGKILLs under load, 1,000 power cuts, and each write and allocation failed in turn."""

import os
import subprocess
import tempfile
from pathlib import Path

from load import kill_under_load
from places import BIN, BUILD
from wire import Daemon

N = 1000

with tempfile.TemporaryDirectory() as folder:
    daemons = [Daemon(BIN / "calibrantd", Path(folder) / name) for name in "ab"]
    try:
        load = kill_under_load(*(daemon.start(stderr=subprocess.DEVNULL) for daemon in daemons), N)
    finally:
        for daemon in daemons:
            daemon.stop()
print(f"{N} SIGKILLs, {sum(load.acknowledged)} batches, {load.repeats} of them sent again after")
print("they were stored: every byte equals an unbroken daemon's")
cuts = {"CALIBRANT_POWER_CUTS": str(N)}
subprocess.run([BUILD / "tests/store_faults_test"], env=os.environ | cuts, check=True)
