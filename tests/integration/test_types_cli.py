"""`calibrant type`, `quantize` and `dequantize`, on files that NumPy wrote."""

import fcntl
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from test_cli import FAILED, REFUSED, USAGE, Command, npy

TYPE = "!quant.uniform<i8:f32, 0.5:3>"
PRINTED = "!quant.uniform<i8:f32, 5.000000e-01:3>\n"
PER_AXIS = "!quant.uniform<i8:f32:1, {1.0,0.5:1,0.25:-1}>"


@pytest.fixture
def cli(bin_dir, tmp_path):
    return Command(bin_dir, tmp_path, "")


def convert(cli, command, text, array, *options):
    assert cli(command, text, cli.file("in.npy", npy(array)), "out.npy", *options) == ""
    return np.load(cli.folder / "out.npy")


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def test_a_type_is_printed_or_refused_with_its_column(cli):
    assert cli("type", "!quant<uniform<si8<-128:127> : f32, 0.50:0x3>>") == PRINTED
    assert "column 24: a scale needs a decimal" in cli.fails(
        REFUSED, "type", TYPE.replace(".5", "")
    )
    assert "column 1: expected" in cli.fails(REFUSED, "type", TYPE[1:])
    assert "expected a quantized type" in cli.fails(REFUSED, "type", "f32")
    assert "the byte 0x1B" in cli.fails(REFUSED, "type", "!quant.any<\x1b[2J>")


def test_a_type_in_a_tensor_must_fit_the_shape_and_the_array(cli):
    assert cli("type", f"tensor< ? x 3 x {TYPE}>") == f"tensor<?x3x{PRINTED[:-1]}>\n"
    assert "axis 1 has size 4" in cli.fails(REFUSED, "type", f"tensor<2x4x{PER_AXIS}>")
    cli.file("a.npy", npy(np.zeros((2, 3))))
    cli("quantize", f"tensor<?x3x{TYPE}>", "a.npy", "b.npy")
    message = cli.fails(REFUSED, "quantize", f"tensor<3x2x{TYPE}>", "a.npy", "b.npy")
    assert "axis 0 has size 2 in the array, and 3 in the type" in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"vector<2x[4]x{TYPE}>", "column 10: scalable sizes are not read"),
        (f"tensor<4x{TYPE}, #sparse>", "column 39: encodings, layouts and memory spaces"),
        ("memref<*xf32>", "column 8: only a tensor may be unranked"),
    ],
)
def test_a_container_that_is_not_read_is_named(cli, text, message):
    assert message in cli.fails(REFUSED, "type", text)


def test_a_type_is_read_from_a_file_as_editors_save_it(cli):
    text = "// é\r\n" + TYPE.replace(", ", ",\r\n\t") + " \r\n"
    assert cli("type", "@" + cli.file("t", text.encode("utf-8-sig"))) == PRINTED
    assert cli("type", "@-", input=TYPE.encode()) == PRINTED
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        assert "UTF-16" in cli.fails(REFUSED, "type", "@" + cli.file("t", text.encode(encoding)))
    assert "t: column 1" in cli.fails(REFUSED, "type", "@" + cli.file("t", b""))


@pytest.mark.parametrize("order", "CF")
def test_every_layout_and_byte_order_gives_the_same_values(cli, order):
    stored = np.random.default_rng(0).integers(-128, 128, (70, 3, 50)).astype("i1")
    reals = ((stored - np.c_[[0, 1, -1]]) * np.c_[[1, 0.5, 0.25]]).astype("f4")
    for dtype in ("<f2", ">f2", "<f4", ">f4", "<f8", ">f8"):
        assert_same(convert(cli, "quantize", PER_AXIS, reals.astype(dtype, order=order)), stored)
    for dtype in ("i1", ">i2", "<i4", ">i8"):
        assert_same(convert(cli, "dequantize", PER_AXIS, stored.astype(dtype, order=order)), reals)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (1,) * 32])
def test_the_shape_is_kept(cli, shape):
    stored = convert(cli, "quantize", TYPE, np.ones(shape, "f4"))
    assert_same(stored, np.full(shape, 5, "i1"))
    assert_same(convert(cli, "dequantize", TYPE, stored), np.ones(shape, "f4"))


@pytest.mark.parametrize(
    ("storage", "integer", "expressed", "real"),
    [
        ("u1", "u1", "f16", "f2"),
        ("i8", "i1", "bf16", "f4"),
        ("i9", "i2", "f32", "f4"),
        ("u16", "u2", "f64", "f8"),
        ("i17", "i4", "f32", "f4"),
        ("u32", "u4", "f64", "f8"),
    ],
)
def test_the_narrowest_types_are_written(cli, storage, integer, expressed, real):
    text = f"!quant.uniform<{storage}:{expressed}, 0.5>"
    stored = convert(cli, "quantize", text, np.array([0, 0.5]))
    assert_same(stored, np.array([0, 1], integer))
    assert_same(convert(cli, "dequantize", text, stored), np.array([0, 0.5], real))


def test_the_rounding_is_chosen(cli):
    reals = np.array([0.25, -0.25, 0.45, 1000])
    assert convert(cli, "quantize", TYPE, reals).tolist() == [3, 3, 4, 127]
    assert convert(cli, "quantize", TYPE, reals, "--rounding=away").tolist() == [4, 2, 4, 127]
    assert convert(cli, "quantize", TYPE, reals, "--rounding=trunc").tolist() == [3, 2, 3, 127]
    assert "use even, away or trunc" in cli.fails(
        USAGE, "quantize", TYPE, "a", "b", "--rounding=up"
    )


def test_nan_is_reported(cli):
    result = cli.run("quantize", TYPE, cli.file("a.npy", npy([np.nan, 1, np.nan])), "b.npy")
    assert b"NaN is stored as -128, and the array has 2" in result.stderr
    assert np.load(cli.folder / "b.npy").tolist() == [-128, 5, -128]


@pytest.mark.parametrize(
    ("command", "text", "array", "message"),
    [
        ("quantize", PER_AXIS, np.zeros((3, 2)), "axis 1 has size 2, and the type has 3 scales"),
        ("quantize", PER_AXIS, np.zeros(3), "the type has axis 1, and the tensor has rank 1"),
        ("quantize", TYPE, np.zeros(3, "i1"), "the dtype is '|i1' (integers); use float16"),
        ("quantize", TYPE, np.zeros(3, np.longdouble), "the dtype is '<f16' (longdouble"),
        ("quantize", TYPE, np.zeros(3, "V2"), "the dtype is '|V2' (raw bytes, as NumPy saves bf"),
        ("quantize", "!quant.any<i8>", np.zeros(3), "this type has no scale"),
        ("dequantize", TYPE, np.zeros(3), "the dtype is '<f8' (floats); use integers"),
        ("dequantize", TYPE, np.zeros(3, bool), "the dtype is '|b1' (booleans); use"),
        ("dequantize", TYPE, np.array([1, 200], "u1"), "element 1 is 200; i8 holds -128 to 127"),
    ],
)
def test_a_refusal_leaves_the_output_as_it_was(cli, command, text, array, message):
    files = cli.file("in.npy", npy(array)), cli.file("out.npy", b"precious")
    assert f"in.npy: {message}" in cli.fails(REFUSED, command, text, *files)
    assert (cli.folder / "out.npy").read_bytes() == b"precious"


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_standard_input_may_be_a_pipe_or_a_file(cli, name):
    content = npy(np.ones(100_000, "f4"))
    with (cli.folder / cli.file("a.npy", content)).open("rb") as file:
        for source in {"input": content}, {"stdin": file}:
            assert cli.run("quantize", TYPE, name, "-", **source).stdout == npy(
                np.full(100_000, 5, "i1")
            )


def test_the_output_may_replace_the_input(cli):
    cli.file("a.npy", npy(np.ones(100_000, "f4")))
    cli("quantize", TYPE, "a.npy", "a.npy")
    cli("dequantize", TYPE, "a.npy", "a.npy")
    assert_same(np.load(cli.folder / "a.npy"), np.ones(100_000, "f4"))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda file: file.truncate(0), id="emptied"),
        pytest.param(lambda file: file.truncate(file.seek(-4, os.SEEK_END)), id="cut in a page"),
        pytest.param(lambda file: (file.seek(-4, os.SEEK_END), file.write(b"1234")), id="written"),
    ],
)
def test_an_input_that_changes_meanwhile_gives_no_output(cli, change):
    path = cli.folder / cli.file("a.npy", npy(np.full(1_000_000, np.nan, "f4")))
    os.utime(path, (0, 0))
    # The warning of NaN waits at a full pipe, so the command cannot end before the change.
    reader, writer = os.pipe()
    os.write(writer, b" " * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    command = [cli.program, "quantize", TYPE, path, cli.folder / "b.npy"]
    with subprocess.Popen(command, stderr=writer) as process, os.fdopen(reader) as errors:
        os.close(writer)
        while path.name not in Path(f"/proc/{process.pid}/maps").read_text():
            assert process.poll() is None
            time.sleep(0.001)
        with path.open("r+b") as file:
            change(file)
        assert "the array's file changed while it was read" in errors.read()
    assert (process.returncode, list(cli.folder.iterdir())) == (FAILED, [path])


def test_a_failed_write_leaves_the_file_as_it_was(cli):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    content = npy(np.ones(1000))
    cli.file("a.npy", content)
    result = cli.run("quantize", TYPE, "a.npy", "a.npy", preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr) == (FAILED, b"calibrant: a.npy: File too large\n")
    assert [path.read_bytes() for path in cli.folder.iterdir()] == [content]
    assert "No such file" in cli.fails(FAILED, "quantize", TYPE, "a.npy", "absent/b.npy")


def test_the_output_keeps_its_link_and_its_mode(cli):
    target = cli.folder / cli.file("target", b"")
    target.chmod(0o640)
    os.symlink("target", cli.folder / "out.npy")
    convert(cli, "quantize", TYPE, np.ones(2))
    assert (np.load(target).tolist(), target.stat().st_mode & 0o777) == ([5, 5], 0o640)
