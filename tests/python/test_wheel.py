"""The wheel of deploy/wheel.sh, for a user other than root on a system that has only Python."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from keys import make_certificate, trusting
from places import ROOT
from wire import Daemon

pytestmark = pytest.mark.timeout(600)

PYTHON = Path("/usr/bin/python3").resolve()
# What the manylinux standard lets a wheel expect, beside what Python itself loads.
SYSTEM_LIBRARIES = "dl.so.2 gcc_s.so.1 pthread.so.0 resolv.so.2 rt.so.1 stdc++.so.6"
X_TYPE = "!quant.uniform<i8:f32, 1.000000e-02:-128>"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # Without optimization, which would only make the test slow.
    unoptimized = "--config-settings=cmake.define.CMAKE_C_FLAGS_RELEASE=-O0"
    output_of(ROOT / "deploy" / "wheel.sh", folder, unoptimized)
    (path,) = folder.glob("calibrant-*-cp311-abi3-manylinux_2_34_*.whl")
    return path


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("an environment")
    output_of(PYTHON, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
    output_of(*pip, "install", "--no-compile", wheel)
    return folder


@pytest.fixture
def bare(venv, tmp_path):
    """Gives the words that run one of the environment's programs in an otherwise empty root."""
    loaded = re.findall(r"/\S+", output_of("ldd", PYTHON))
    folder = next(Path(path).parent for path in loaded if "libc.so" in path)
    libraries = *loaded, *(folder / f"lib{name}" for name in SYSTEM_LIBRARIES.split())
    # pip's scripts start through the shell if their path has a space.
    shown = PYTHON, f"/usr/lib/{PYTHON.name}", "/bin/sh", *libraries, venv
    words = ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent"]
    words += [word for path in shown for word in ("--ro-bind", path, path)]
    words += ["--dev", "/dev", "--bind", "/proc", "/proc", "--bind", tmp_path, tmp_path]
    words += ["--chdir", tmp_path, "--clearenv", "--setenv", "HOME", tmp_path]
    return lambda program, *options: [*words, *options, venv / "bin" / program]


def test_a_job_starts_its_daemon_and_is_solved(bare):
    script = """
import calibrant, numpy, subprocess, sys
try:
    run = calibrant.connect().run("r")
    run.observe("x", [0, 2.55])
    print(run.solve(method="minmax")["tensors"]["x"]["type"], flush=True)
    subprocess.run([sys.prefix + "/bin/calibrant", "solve", "r"], check=True)
finally:
    calibrant._local._started[0].terminate()
assert "calibrant._blas" not in sys.modules
inputs = calibrant._native.Inputs(2, gram=True)
inputs.add(numpy.eye(2))
entry = {"storage": "i8", "bounds": [-127, 127], "rounding": "compensated"}
calibrant._native.apply(numpy.eye(2), out_axis=0, in_axis=1, type=entry, inputs=inputs)
"""
    ports = [f"--setenv CALIBRANT_{name} 127.0.0.1:0" for name in ("LISTEN", "HTTP")]
    printed = output_of(*bare("python", *" ".join(ports).split()), "-c", script)
    assert printed.count(X_TYPE) == 2


@pytest.fixture
def secured(bare, tmp_path):
    """The wheel's daemon with TLS, and its certificate."""
    certificate, key = make_certificate(tmp_path, "daemon")
    daemon = Daemon("calibrantd", tmp_path / "db", "--tls-cert", certificate, "--tls-key", key)
    daemon.command[:1] = bare("calibrantd")
    yield daemon.start(), certificate
    daemon.stop()


def ping(bare, daemon, *options):
    command = *bare("calibrant", *options), "runs", "--addr", daemon.address, "--tls", "on"
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "bundle",
    [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem",
    ],
    ids=["Debian", "Red Hat", "SUSE"],
)
def test_tls_trusts_the_authorities_of_the_host(bare, secured, tmp_path, bundle):
    (daemon, certificate), (other, _) = secured, make_certificate(tmp_path, "other")
    trusted = "--ro-bind", certificate, bundle
    assert ping(bare, daemon, *trusted).returncode == 0
    for options in ("--ro-bind", other, bundle), (*trusted, "--setenv", "SSL_CERT_FILE", other):
        assert "its certificate is not trusted" in ping(bare, daemon, *options).stderr


def test_the_page_is_served_with_tls(secured):
    daemon, certificate = secured
    daemon.tls = trusting(certificate)
    status, page = daemon.get("/")
    assert (status, "<title>" in page) == (200, True)


def test_a_missing_extra_is_named(bare):
    for command, extra in (
        ([*bare("calibrant-onnx"), "--help"], "onnx"),
        ([*bare("calibrant"), "imatrix", "r", "out.gguf"], "llm"),
        ([*bare("python"), "-c", "import calibrant; calibrant.torch.watch"], "torch"),
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1
        assert done.stderr.endswith(f"pip install 'calibrant[{extra}]'\n")


def test_the_command_ends_quietly_when_its_reader_has_gone(venv):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        done = subprocess.run([venv / "bin" / "calibrant", "--help"], stdout=pipe)
    assert done.returncode == -signal.SIGPIPE


def test_a_program_in_c_builds_against_it(venv, daemon, tmp_path):
    (package,) = venv.glob("lib/*/site-packages/calibrant")
    source = re.search(r"```c\n(.*?)```", (ROOT / "docs" / "library.md").read_text(), re.S)[1]
    library = package / "lib" / "libcalibrant.so.1"
    flags = f"-I{package}/include", "-xc", "-", "-xnone", library, f"-Wl,-rpath,{library.parent}"
    output_of("cc", *flags, "-o", tmp_path / "example", input=source)
    assert output_of(tmp_path / "example") == f"{X_TYPE}\n"


def test_it_has_its_types_and_the_licences_of_what_it_holds(wheel):
    files = zipfile.ZipFile(wheel)
    assert {"calibrant/py.typed", "calibrant/_native.pyi"} < set(files.namelist())
    licences = {Path(name).name: name for name in files.namelist() if "/licenses/" in name}
    assert {"libssl3", "libgnutls30", "libcap2", "libopenblas-serial-dev"} < licences.keys()
    assert b"LESSER GENERAL PUBLIC LICENSE" in files.read(licences["LGPL-2.1"])
    assert b"libssl3: https://snapshot.debian.org/package/openssl/3." in files.read(
        licences["README"]
    )
