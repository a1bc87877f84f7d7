"""Programs built against the installed library, in each way that docs/library.md gives."""

import os
import re
import shlex
import subprocess

import pytest
from places import ROOT

EXAMPLE = ROOT / "client/examples/stream.c"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def output(*command, **env):
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def prefix(bin_dir, tmp_path):
    """An installed tree that was then moved, so no path in it may be absolute."""
    output("cmake", "--install", bin_dir.parent, "--prefix", tmp_path / "installed")
    return (tmp_path / "installed").rename(tmp_path / "moved")


@pytest.fixture
def lib_dir(prefix):
    return next(prefix.rglob("libcalibrant.a")).parent


def pkg_config(lib_dir, *options):
    flags = output("pkg-config", *options, "calibrant", PKG_CONFIG_PATH=lib_dir / "pkgconfig")
    return shlex.split(flags)


def check_example(program, daemon, lib_dir, shared):
    assert ("libcalibrant.so" in output("readelf", "-d", program)) == shared
    printed = output(program, CALIBRANT_ADDR=daemon.address, LD_LIBRARY_PATH=lib_dir)
    scale = re.fullmatch(r"!quant.uniform<i8:f32, (.+):-128>\n", printed)[1]
    assert float(scale) == pytest.approx(0.01)


def test_both_programs_and_one_header_are_installed(prefix, lib_dir):
    (version,) = pkg_config(lib_dir, "--modversion")
    for name in ["calibrant", "calibrantd"]:
        assert output(prefix / "bin" / name, "--version").split() == [name, version]
    assert os.listdir(prefix / "include") == ["calibrant.h"]


def test_the_library_exports_exactly_what_the_header_declares(prefix, lib_dir):
    header = (prefix / "include/calibrant.h").read_text()
    declared = re.findall(r"^CAL_API [^(;]*?(\w+)\(", header, re.M)
    symbols = output("nm", "-D", "--defined-only", lib_dir / "libcalibrant.so")
    assert "cal_run_observe" in declared
    assert {line.split()[-1] for line in symbols.splitlines()} == set(declared)


@pytest.mark.parametrize("shared", [True, False])
def test_pkg_config(lib_dir, daemon, tmp_path, shared):
    flags = pkg_config(lib_dir, "--cflags", "--libs", *([] if shared else ["--static"]))
    if not shared:
        flags[flags.index("-lcalibrant")] = "-l:libcalibrant.a"
    output("cc", "-std=c11", *STRICT, EXAMPLE, "-o", tmp_path / "example", *flags)
    check_example(tmp_path / "example", daemon, lib_dir, shared)


@pytest.mark.parametrize("shared", [True, False])
def test_cmake(prefix, lib_dir, daemon, tmp_path, shared):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(example C)
        find_package(calibrant REQUIRED {"" if shared else "COMPONENTS static"})
        add_executable(example "{EXAMPLE}")
        target_link_libraries(example calibrant::{"calibrant" if shared else "static"})
    """)
    build = tmp_path / "build"
    output("cmake", "-GNinja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", build)
    check_example(build / "example", daemon, lib_dir, shared)


def test_cplusplus(lib_dir, tmp_path):
    source, program = tmp_path / "version.cpp", tmp_path / "version"
    source.write_text(
        "#include <calibrant.h>\n#include <stdio.h>\nint main(){puts(cal_version());}"
    )
    flags = pkg_config(lib_dir, "--cflags", "--libs")
    output("c++", "-std=c++11", *STRICT, source, "-o", program, *flags)
    assert output(program, LD_LIBRARY_PATH=lib_dir).split() == pkg_config(lib_dir, "--modversion")
