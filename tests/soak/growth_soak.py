"""Memory and file size over 1,000,000 steps with 200 histogram tensors."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from growth import assert_level, grow
from places import BIN, BUILD
from wire import Daemon

with tempfile.TemporaryDirectory() as folder:
    daemon = Daemon(BIN / "calibrantd", Path(folder) / "db", "--writer-expiry", "10s").start()
    footprints, remembered = [], []
    print("| Steps | Writers so far | Remembered | Resident MiB | File MiB | Log MiB |")
    try:
        for at in grow(daemon, BUILD, 1_000_000, 200, 1000):
            with contextlib.closing(
                sqlite3.connect(f"file:{daemon.database}?mode=ro", uri=True)
            ) as db:
                remembered += db.execute("SELECT count(*) FROM records WHERE kind = 1").fetchone()
            sizes = " | ".join(f"{size / 2**20:.1f}" for size in (at.resident, at.file, at.log))
            print(f"| {at.steps:,} | {at.writers:,} | {remembered[-1]} | {sizes} |")
            footprints.append(at)
    finally:
        assert daemon.stop() == 0
assert_level(footprints, 1.1, "resident")
assert_level(footprints, 1.25, "file")
assert remembered[-1] < footprints[-1].writers / 2
assert footprints[-1].log < 128 << 20
