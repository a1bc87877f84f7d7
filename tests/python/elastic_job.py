"""elastic_job.py FOLDER: a rank under torchrun, which observes the number in FOLDER/start.

It then writes its process id and restart count to FOLDER/START-RANK, and waits for FOLDER/done.
"""

import os
import sys
import time
from pathlib import Path

import calibrant

folder = Path(sys.argv[1])
start = int((folder / "start").read_text())
# The ranks meet, as they would in making a process group.
(folder / f"ready-{start}-{os.environ['RANK']}").touch()
while len(list(folder.glob(f"ready-{start}-*"))) < 2 and not (folder / "done").exists():
    time.sleep(0.05)
with calibrant.connect().run("r", ranks="launcher") as run:
    run.add("x", (0, start) if run.rank else (-start, 0), step=0)
(folder / f"{os.getpid()}").write_text(f"{os.getpid()} {os.environ['TORCHELASTIC_RESTART_COUNT']}")
(folder / f"{os.getpid()}").rename(folder / f"{start}-{run.rank}")
while not (folder / "done").exists():
    time.sleep(0.05)
