"""Runs the steps of deploy/Dockerfile without a container engine, and then the result.

Each stage is a chroot of a minimal Debian 12 from debootstrap, so this needs root.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from places import ROOT
from wire import Connection

ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def build(folder):
    """Gives the last stage's root, and its instructions that only describe the image."""
    base = folder / "base"
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", base], check=True)
    for path in "/etc/hosts", "/etc/apt/apt.conf.d":  # how this host reaches its mirror
        copy(Path(path), base / (path if os.path.isdir(path) else "/etc")[1:])
    proxies = {key: value for key, value in os.environ.items() if key.lower().endswith("_proxy")}
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines():
        word, _, rest = line.partition(" ")
        words = rest.split()
        if word == "FROM":
            assert words[0] == "debian:12-slim"
            root, workdir, image = folder / (words[2] if words[1:] else "final"), "/", {}
            subprocess.run(["cp", "-a", base, root], check=True)
        elif word == "WORKDIR":
            (root / (workdir := rest)[1:]).mkdir(exist_ok=True)
        elif word == "RUN":
            command = ["chroot", root, "sh", "-c", f"cd {workdir} && {rest}"]
            subprocess.run(command, env=ENV | proxies, check=True)
        elif word == "COPY":
            origin = folder / words.pop(0)[7:] if words[0].startswith("--from=") else ROOT
            for source in words[:-1]:
                copy(origin / source.lstrip("/"), root / os.path.join(workdir, words[-1])[1:])
        elif word in ("ENV", "USER", "VOLUME", "EXPOSE", "ENTRYPOINT"):
            image[word] = rest
        else:
            assert word in ("", "#"), line
    return root, image


with tempfile.TemporaryDirectory() as folder:
    root, image = build(Path(folder))
    assert not image["USER"].startswith(("0", "root"))
    inside = ["chroot", f"--userspec={image['USER']}", root]
    entry = [*inside, *json.loads(image["ENTRYPOINT"])]
    env = ENV | dict(pair.split("=") for pair in image["ENV"].split())
    unguarded = subprocess.run(["unshare", "--net", *entry], env=env, timeout=20)
    assert unguarded.returncode == 2, "it must not start on open addresses without tokens"
    local = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with subprocess.Popen(entry + local, env=env, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            address = daemon.stdout.readline().split()[-1]
            with Connection(address) as client:
                client.rpc("observe", run="r", ranges={"x": [0, 2.55]})
            solve = [*inside, "calibrant", "--addr", address, "solve", "r"]
            assert "1.000000e-02:-128" in subprocess.check_output(solve, env=env, text=True)
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    assert (root / image["VOLUME"][1:] / "calibrant.db").exists()
print(f"The steps ran, and the daemon stored and solved a run as user {image['USER']}.")
