"""Usage: conda_install.py FOLDER PACKAGE...

Installs packages from conda-forge in a folder, with conda's own installer library.
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(folder: str, *packages: str) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=sys.stderr.isatty())


asyncio.run(create(*sys.argv[1:]))
