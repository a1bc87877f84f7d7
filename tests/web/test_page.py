"""The page in a real browser, on data that clients sent to a real daemon."""

import json
import re
import signal
import subprocess
import urllib.request
from urllib.parse import urlencode

import numpy as np
import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from wire import RpcError

SCRIPT = '<script>document.title="broken"</script>'
RUN = "../<img src=x onerror=alert(1)> &run=%41#"
NAMES = ".tensors .tensor a"
GRAPH = {
    "inputs": ["x", SCRIPT],
    "outputs": ["y"],
    "tensors": {"w": {"shape": [3, 2]}},
    "ops": [
        {"op": "Concat", "name": "cat", "inputs": ["x", SCRIPT], "outputs": ["__proto__"]},
        {"op": "Gemm", "inputs": ["__proto__", "w"], "outputs": ["y"], "attrs": {"transB": 1}},
    ],
}


def query(**route):
    return "?" + urlencode(route)


@pytest.fixture
def model(daemon):
    """SCRIPT is tied to a tensor ten times as wide, so it loses the most."""
    weight = {"min": -4, "max": 4, "slices": {"axis": 0, "min": [-1, -4, -1], "max": [1, 4, 1]}}
    with daemon.connect() as client:
        client.rpc("graph", run=RUN, graph=GRAPH)
        for step in range(20):
            ranges = {"x": [0, 25.5], SCRIPT: [0, (step + 1) / 10], "y": [-8, 8]}
            client.rpc("observe", run=RUN, step=step, ranges=ranges, weights={"w": weight})


def test_a_walk_from_the_runs_to_an_explanation_and_along_a_tie(page, daemon, model):
    page.open().find(".runs a", RUN).click()
    page.find("h1", RUN)
    assert sorted(page.texts(NAMES)) == sorted(["x", SCRIPT, "__proto__", "w", "y"])
    explained = daemon.rpc("explain", run=RUN, tensor=SCRIPT)
    assert "i83 scales" in page.texts(".tensors td.type")

    page.find(NAMES, SCRIPT).click()
    page.find("h1", SCRIPT)
    assert page.driver.title == f"{SCRIPT} · {RUN} · calibrant"
    page.find(".figures", f"Own SNR{explained['snr_db']:.1f} dB")
    assert page.find(".explanation code").text == explained["type"]
    shown = [line.replace('"', "") for line in page.texts(".explanation li")]
    assert shown == [line.replace('"', "") for line in explained["explanation"]]
    assert sorted(page.texts(".tied a")) == ["__proto__", "x"]
    assert page.all("main script, main img") == []
    page.find(".explanation li", "The run has only ranges of it, in")

    page.find(".chart[aria-label^='Range over']").send_keys(Keys.END)
    assert page.find(".readout", "step 19").text == "step 19\nall: 0 to 2"

    page.find(".explanation a", "x").click()
    page.find("h1", "x")
    page.driver.refresh()
    assert SCRIPT in page.find(".tied").text
    page.driver.back()
    page.find("h1", SCRIPT)


def test_the_histogram_tells_what_is_clipped(page, daemon, bin_dir, tmp_path):
    values = np.random.default_rng(0).laplace(size=200_000).astype(np.float32)
    np.save(tmp_path / "x.npy", values)
    command = [bin_dir / "calibrant", "--addr", daemon.address, "observe", "r", "x"]
    subprocess.run([*command, tmp_path / "x.npy"], check=True)
    solved = daemon.rpc("solve", run="r", method="percentile", percentile=99)["tensors"]["x"]
    codes = np.rint(values / solved["scales"][0]) + solved["zero_points"][0]
    clipped = np.count_nonzero((codes < -128) | (codes > 127))

    page.open(query(run="r", tensor="x", method="percentile", percentile=99))
    said = re.search(r"about ([\d,]+) values", page.find(".figures", "Clipped").text)[1]
    assert int(said.replace(",", "")) == pytest.approx(clipped, rel=0.03)
    page.find(".chart").send_keys(Keys.HOME)
    page.find(".readout", "clipped")
    page.find(".explanation li", "The method percentile clips the maximum to")

    Select(page.find("#method")).select_by_visible_text("minmax")
    page.find(".figures", "every value is in range")
    assert page.driver.current_url == page.url + query(run="r", tensor="x", method="minmax")
    assert page.focused.get_attribute("id") == "method"


def test_a_channel_that_its_own_scale_clips_is_not_hidden_by_the_widest(page, daemon, model):
    page.open(query(run=RUN, tensor="w")).find(".figures", "every value is in range")
    forced = {"match": "w", "type": "!quant.uniform<i8:f32:0, {0.001, 0.0625, 0.0625}>"}
    daemon.rpc("graph", run=RUN, graph=GRAPH | {"overrides": [forced]})
    page.open(query(run=RUN, tensor="w")).find(".figures", "Clippedsome")


def test_names_that_differ_look_different_and_can_be_clicked(page, daemon):
    shown = {
        "a b": "a b",
        "a  b": "a␣␣b",
        "a b ": "a b␣",
        "a\nb": r"a\u{a}b",
        "a\xa0b": r"a\u{a0}b",
        "\u202eb a": r"\u{202e}b a",
        "\u200b": r"\u{200b}",
        " ": "␣",
    }
    daemon.rpc("observe", run=" ", ranges={name: [0, 1] for name in shown})
    page.open().find(".runs a").click()
    page.find(NAMES)
    assert sorted(link.text for link in page.all(NAMES)) == sorted(shown.values())
    page.find(NAMES, "200b").click()
    assert page.find(".explanation li").text.startswith(r"\u{200b} is !quant")
    assert page.texts("#trail a") == ["Runs", "␣", r"\u{200b}"]


def test_a_numbered_tensor_is_found_by_its_layer(page, daemon):
    ops = [
        {"op": "MatMul", "inputs": ["x", "encoder.fc.weight"], "outputs": ["val_1"]},
        {"op": "Tanh", "inputs": ["val_1"], "outputs": ["val_2"]},
    ]
    tensors = {name: {"range": [-1, 1]} for name in ["x", "encoder.fc.weight", "val_1", "val_2"]}
    daemon.rpc("graph", run="r", graph={"inputs": ["x"], "tensors": tensors, "ops": ops})
    page.open(query(run="r", q="encoder val", sort="model"))
    assert page.texts("td.tensor") == ["val_1in encoder.fc", "val_2after encoder.fc"]


def test_each_channel_can_be_read(page, model):
    page.open(query(run=RUN, tensor="w"))
    page.find(".card header", "3 channels on axis 0; channel 1 is 4 × the median")
    page.find(".chart[aria-label^='Range per']").send_keys(Keys.HOME, Keys.RIGHT)
    assert page.find(".readout", "channel 1").text.endswith("scale 0.0315 holds −4 to 4")


def test_awkward_tensors_are_drawn(page, daemon):
    def alone(value, **more):
        first = int(np.float32(abs(value)).view(np.uint32)) >> 18
        side = {"negative" if value < 0 else "positive": {"first": first, "counts": [9]}}
        return {"min": value, "max": value, "count": 9, "histogram": {"zeros": 0, **side}, **more}

    inf = float("inf")
    gap = {"axis": 0, "blocks": 2, "block_axis": 1, "block_size": 4}
    gap |= {"min": [inf, inf, 2, 2], "max": [-inf, -inf, 2, 2]}
    summaries = {
        "zeros": {"min": 0, "max": 0, "count": 9, "histogram": {"zeros": 9}},
        "mask": alone(float(np.finfo(np.float32).min)),
        "tiny": alone(2.0**-140),
        "gap": alone(2.0, slices=gap),
    }
    for name, summary in summaries.items():
        daemon.rpc("observe", run=name, step=2**62, summaries={name: summary})
        page.open(query(run=name, tensor=name)).find(".chart[aria-label^='Range over'] path")
        page.find(".chart").send_keys(Keys.HOME)
        page.find(".readout", "about 9 of the values, 100%")
        assert not re.search("NaN|Infinity|undefined", page.find("main").get_attribute("innerHTML"))
    page.find(".chart[aria-label^='Range per']").send_keys(Keys.HOME)
    page.find(".readout", "no finite value")


def test_the_options_are_the_daemons_and_reach_the_solve(page, daemon, model):
    page.open(query(run=RUN))
    for key in ["target", "method"]:
        with pytest.raises(RpcError) as refusal:
            daemon.rpc("solve", run=RUN, **{key: "?"})
        known = re.split(r", (?:or )?| or ", refusal.value.message.split("use ")[1])
        assert page.texts(f"#{key} option") == [name for name in known if " " not in name]
    Select(page.find("#target")).select_by_visible_text("int16x8")
    page.find(".tensors tr", "i16")
    page.find("#to").send_keys("13", Keys.ENTER)
    page.find(".title", "steps 0 to 13")
    assert "1.4" in page.texts(".tensors td.max")


def test_each_format_downloads_as_the_daemon_gives_it(page, daemon, model, downloads):
    page.open(query(run=RUN, target="onnxruntime"))
    for label, ending in [
        ("JSON", "json"),
        ("MLIR", "mlir"),
        ("DOT", "dot"),
        ("Slices", "slices.json"),
    ]:
        page.find("button", label).click()
        (file,) = page.until(lambda e=ending: list(downloads.glob(f"*.onnxruntime.{e}")))
        got = json.loads(file.read_text()) if ending.endswith("json") else file.read_text()
        assert got == daemon.rpc("solve", run=RUN, target="onnxruntime", format=label.lower())


def test_ten_thousand_rows_by_keyboard_alone(page, daemon):
    # Twice the step for the same signal, so layer.77 comes first.
    ranges = {f"layer.{i}": [0, 1] for i in range(10_000)} | {"layer.77": [-1, 1]}
    daemon.rpc("observe", run="r", ranges=ranges)
    page.open()
    page.press(Keys.TAB * 4, Keys.ENTER)
    page.find("[role=status]", "10,000 rows")
    assert page.texts(NAMES)[0] == "layer.77" and len(page.all(NAMES)) < 100
    page.press("/", Keys.DOWN, Keys.END)
    assert page.focused.text == "layer.9999" and len(page.all(NAMES)) < 100
    page.press(Keys.UP, Keys.ENTER)
    page.find("h1", "layer.9998")
    page.driver.back()
    page.until(lambda: page.focused.text == "layer.9998" and page.all(NAMES))
    page.press("/", "I8 r.765")
    page.find("[role=status]", "11 of 10,000 rows")
    page.driver.refresh()
    page.find("th button", "Tensor").send_keys(Keys.ENTER, Keys.ENTER)
    assert page.texts(NAMES) == [f"layer.{i}" for i in [*range(7659, 7649, -1), 765]]


def test_an_empty_daemon_shows_how_to_start_and_then_follows_the_run(page, daemon):
    page.open().find("pre", "calibrant observe")
    assert not page.all(".runs")[0].is_displayed()
    summary = {"min": 0, "max": 1, "count": 9, "nan": 3, "pos_inf": 2}
    daemon.rpc("observe", run="r", step=1200, writer="a", seq=1, summaries={"x": summary})
    page.find(".runs a", "r").send_keys("")
    assert page.texts(".runs td.number") == ["1", "1,200", "1", "3", "2", "just now"]
    daemon.rpc("observe", run="r", step=1201, writer="b", seq=1, summaries={"x": summary})
    page.find(".runs td", "1,201")
    assert page.texts(".runs td.number")[:5] == ["2", "1,201", "1", "6", "4"]
    page.press(Keys.ENTER)
    page.find(".tensors .tag", "6 NaN, 4 inf")
    daemon.rpc("observe", run="r", step=1202, ranges={"y": [0, 1]})
    page.find("button", "Solve again").click()
    page.find(NAMES, "y")


def test_a_long_list_of_runs_is_cut_and_the_search_reaches_the_rest(page, daemon):
    with daemon.connect() as client:
        client.pipeline(
            "observe", [{"run": f"r{i:03}", "ranges": {"x": [0, 1]}} for i in range(201)]
        )
    page.open().find("[role=status]", "the latest 200 are shown")
    assert len(page.all(".runs a")) == 200 and "r000" not in page.texts(".runs a")
    page.press("/", "r000")
    page.find(".runs a", "r000")


def test_a_frozen_or_stopped_daemon_is_not_shown_as_live(page, daemon, model):
    page.open()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        page.find("[role=status]", "Not up to date")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    page.find("[role=status]", "1 run")
    assert daemon.stop() == 0
    page.find("[role=status]", "Not up to date")
    page.find(".runs a").click()
    page.find(".failure", "the daemon does not answer")


def test_a_failed_solve_links_to_the_tensors_at_fault(page, daemon):
    daemon.rpc("graph", run="r", graph=GRAPH)
    summaries = {"x": [0, 1], SCRIPT: {"nan": 7}}
    daemon.rpc("observe", run="r", summaries=summaries, weights={"w": [-1, 1]})
    with pytest.raises(RpcError) as refusal:
        daemon.rpc("solve", run="r")
    page.open(query(run="r"))
    assert page.texts(".faults li") == [f["tensor"] + f["cause"] for f in refusal.value.faults]
    page.find(".faults a", SCRIPT).click()
    page.find("h1", SCRIPT)
    page.find(".figures", "7 NaN")
    page.open(query(run="s")).find(".failure", 'there is no run "s"')
    page.open(query(run="r", to="soon")).find(".failure", 'to is "soon"; use a number')


class TestTokens:
    SECRET = "0123456789abcdef0123456789abcdef"

    @pytest.fixture
    def flags(self, tmp_path):
        (tmp_path / "tokens").write_text(f"all read,write {self.SECRET}\n")
        (tmp_path / "tokens").chmod(0o600)
        return ["--tokens", tmp_path / "tokens"]

    def test_a_link_leads_to_its_view_after_signing_in(self, page, daemon):
        with daemon.connect() as client:
            client.rpc("auth", token=self.SECRET)
            client.rpc("observe", run="r", ranges={"x": [0, 1]})
        page.open(query(run="r", tensor="x")).find("h1", "needs a token")
        page.press("wrong", Keys.ENTER)
        page.find("[role=alert]", "the token is wrong")
        page.press(self.SECRET, Keys.ENTER)
        page.find(".explanation")
        page.driver.refresh()
        page.find(".explanation")
        assert page.driver.current_url == page.url + query(run="r", tensor="x")
        # As if a proxy served another daemon under another path.
        elsewhere = """history.replaceState(null, "", arguments[0]);
            return import(`/web/api.js?${arguments[0]}`).then((api) => api.token())"""
        assert page.driver.execute_script(elsewhere, "/other/") is None
        assert page.driver.execute_script(elsewhere, "/") == self.SECRET
        page.find("button", "Forget token").click()
        page.find("h1", "needs a token")
        assert page.driver.execute_script("return localStorage.length + sessionStorage.length") == 0


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_it_follows_the_scheme_and_fits_the_screen(page, model, scheme, width):
    send, run = page.driver.execute_cdp_cmd, page.driver.execute_script
    media = [{"name": "prefers-color-scheme", "value": scheme}]
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    compared = query(run=RUN, vs_run=RUN, vs_target="int16x8")
    send("Emulation.setEmulatedMedia", {"features": media})
    send("Emulation.setDeviceMetricsOverride", screen)
    try:
        for view in ["", query(run=RUN), query(run=RUN, tensor=SCRIPT), compared]:
            page.open(view)
            assert run("return document.documentElement.scrollWidth") <= width
        ink = page.find("h1").value_of_css_property("color")
        assert (int(re.search(r"\d+", ink)[0]) > 128) == (scheme == "dark")
    finally:
        send("Emulation.setEmulatedMedia", {"features": []})
        send("Emulation.clearDeviceMetricsOverride", {})


def test_the_browser_would_refuse_markup_from_a_string(page):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page.url) as response:
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
    assert page.open().driver.execute_script(attempt) == "TypeError"
    assert "TrustedHTML" in page.complaints()[0]
