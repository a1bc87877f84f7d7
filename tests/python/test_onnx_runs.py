"""Models quantized from a run, and the command."""

import json
import subprocess
import sys
import zipfile

import calibrant
import calibrant.onnx
import numpy as np
import onnx
import pytest
from calibrant.onnx.__main__ import main
from onnx_cases import Quantized, cnn, images, make, noise, run, snr_db


def renamed(model, **names):
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(n, n) for n in ns] for ns in (node.input, node.output)
        )
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    return model


def test_a_run_gives_the_types_that_its_data_would(tmp_path, client):
    calibrant.onnx.calibrate(cnn(), [{"x": 100 * noise(1, 3, 8, 8)}], run="r")
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    assert Quantized(tmp_path, cnn(), run="r").types == Quantized(tmp_path, cnn(), images()).types
    assert client.call("solve", run="r", target="onnxruntime")["tensors"]["r1"]["type"]


def test_weights_are_the_models_and_activations_the_recent_ones(tmp_path, client):
    model = make("(float[N, 1] x) => (float[N, 1] y)", "y = MatMul(x, w)", w=[[12.7]])
    job = client.run("r")
    job.observe("w", np.float32([[1.27]]), 999, axis=1, weight=True)
    for step in range(1000):
        job.add("x", (0, 2.55 if step > 500 else 255), step)
    quantized = Quantized(tmp_path, model, run=job)
    assert (quantized.step("x"), *quantized.entry("w")["scales"]) == pytest.approx((0.01, 0.1))
    assert quantized.solution["steps"][1] == 999
    assert Quantized(tmp_path, model, run="r", steps=(0, None)).step("x") == pytest.approx(1)


def test_an_attempt_can_be_chosen_among_jobs_with_the_same_weights(tmp_path, client):
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    calibrant.onnx.calibrate(cnn(), [{"x": 100 * noise(1, 3, 8, 8)}], run="r")
    first = client.run("r").attempts()[1]["attempt"]
    chosen = Quantized(tmp_path, cnn(), run="r", attempt=first)
    assert chosen.types == Quantized(tmp_path, cnn(), images()).types
    assert chosen.solution["attempt"] == first


def test_a_missing_rank_fails_the_export(tmp_path, client):
    job = client.run("r", attempt="a", rank=0, ranks=2)
    job.add("x", (0, 1), 0)
    with pytest.raises(calibrant.UnsolvableError, match="2 ranks"):
        Quantized(tmp_path, cnn(), run=job)


def test_the_overrides_of_a_runs_graph_hold(tmp_path, client):
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    overrides = [{"op": "Gemm", "type": "float"}]
    client.run("r").set_graph(calibrant.onnx.read_graph(cnn()) | {"overrides": overrides})
    assert "QGemm" not in Quantized(tmp_path, cnn(), run="r").kernels


def test_an_export_with_other_names_finds_its_own_tensors(tmp_path, daemon):
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    x = images(1)[0]["x"]
    wanted = Quantized(tmp_path, cnn(), run="r")(x=x)
    other = renamed(cnn(), x="image", y="logits", r1="r2", r2="r1", n2="n3", n3="n2", a="mean_7")
    assert np.array_equal(Quantized(tmp_path, other, run="r")(image=x), wanted)


def test_an_export_with_one_more_op_goes_by_name(tmp_path, daemon):
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    longer = renamed(cnn(), x="image")
    longer.graph.node.append(onnx.helper.make_node("Softmax", ["y"], ["chances"]))
    longer.graph.output[0].name = "chances"
    x = images(1)[0]["x"]
    assert snr_db(run(longer, image=x), Quantized(tmp_path, longer, run="r")(image=x)) > 25


def test_the_run_of_another_model_is_refused_though_it_has_the_names(tmp_path, daemon):
    calibrant.onnx.calibrate(cnn(), images(), run="r")
    body = "r2 = Conv(x, w) y = Conv(r2, w)"
    other = make("(float[1, 3, 4] x) => (float[1, 3, 4] y)", body, w=noise(3, 3, 1))
    with pytest.raises(calibrant.UnsolvableError, match=r'"r2".*the model that filled the run'):
        Quantized(tmp_path, other, run="r")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn(), "in.onnx")
    (tmp_path / "data").mkdir()
    for i, feed in enumerate(images(4)):
        np.savez(f"data/{i}.npz", **feed) if i else np.save("data/0.npy", feed["x"])
    return tmp_path


def test_the_command_quantizes_and_compares(files, daemon, capsys):
    command = [sys.executable, "-m", "calibrant.onnx", "quantize", "in.onnx", "a.onnx"]
    subprocess.run([*command, "--data", "data"], check=True)
    main(["calibrate", "in.onnx", "--data", "data", "--run", "r"])
    main(["quantize", "in.onnx", "b.onnx", "--run", "r", "--addr", daemon.address])
    feed = images(1)[0]
    assert snr_db(run(files / "a.onnx", **feed), run(files / "b.onnx", **feed)) > 30
    main(["compare", "in.onnx", "a.onnx", "--data", "data/1.npz"])
    assert capsys.readouterr().out.split()[-2:] == ["Gemm", "y"]
    main(["compare", "in.onnx", "a.onnx", "--data", "data", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["y"]["snr_db"] > 35
    main(["graph", "in.onnx"])
    assert json.loads(capsys.readouterr().out) == calibrant.onnx.read_graph(cnn())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_reads_overrides_as_editors_save_them(files, capsys, encoding):
    (files / "o.json").write_text('[{"op": "Gemm",\r\n "type": "float"}]', encoding)
    main(["quantize", "in.onnx", "out.onnx", "--data", "data", "--overrides", "o.json"])
    assert "1 Gemm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.onnx out.onnx --data data", "No such file.*none.onnx"),
        ("data/1.npz out.onnx --data data", "1.npz is not an ONNX model"),
        ("in.onnx out.onnx --data none", "no .npz or .npy file at none"),
        ("in.onnx out.onnx --data in.onnx", "in.onnx is not a whole .npz"),
        ("in.onnx none/out.onnx --data data", "no folder none"),
        ("in.onnx out.tflite --data data", "this writes ONNX; calibrant.pt2e makes a .tflite"),
        ("in.onnx out.onnx --data data --target tpu", 'no target "tpu"'),
        ("in.onnx out.onnx --data data --method best", "best"),
        ("in.onnx out.onnx --run none", "none"),
    ],
)
def test_the_command_names_what_is_wrong(files, daemon, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["quantize", *arguments.split()])
    assert not (files / "out.onnx").exists()


def test_the_command_gives_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"calibrant {calibrant.__version__}\n"


def test_an_array_needs_no_name_in_its_file(files):
    (files / "loose").mkdir()
    with (files / "loose/A.NPZ").open("wb") as file:
        np.savez(file, *np.load("data/1.npz").values())
    main(["quantize", "in.onnx", "a.onnx", "--data", "loose"])
    main(["quantize", "in.onnx", "b.onnx", "--data", "data/1.npz"])
    assert (files / "a.onnx").read_bytes() == (files / "b.onnx").read_bytes()


def test_files_that_would_be_misread_are_refused(files):
    with zipfile.ZipFile("x.pt", "w") as file:
        file.writestr("x/data.pkl", "pickled")
    with pytest.raises(SystemExit, match=r"x\.pt is a zip of other things than arrays"):
        main(["quantize", "in.onnx", "out.onnx", "--data", "x.pt"])
    (files / "o.json").write_text('[{"op": "Gemm", "type": "float", "op": "Conv"}]')
    with pytest.raises(SystemExit, match='the key "op" comes twice'):
        main(["quantize", "in.onnx", "out.onnx", "--data", "data", "--overrides", "o.json"])


def test_progress_is_shown_on_request(capsys):
    calibrant.onnx.calibrate(cnn(), images(3), progress=True)
    assert "3/3" in capsys.readouterr().err
