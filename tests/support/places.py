"""Where the sources are, and the build under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("CALIBRANT_BUILD", "build")
BIN = BUILD / "bin"
