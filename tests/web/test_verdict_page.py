"""Whether a model can be shipped: the verdict, the goal and its curve."""

import pytest
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

N = 256
CURVE = ".chart[aria-label^='Noise against']"
WEIGHTS = {f"w{i}": [-1, 1] for i in range(3)}
RANGES = {"x": [-1, 1], "h": [-16, 16], "p": [-99, 99], "q": [-99, 99]}
GRAPH = {
    "inputs": ["x"],
    "outputs": ["p", "q"],
    "tensors": {name: {"shape": [N, N]} for name in WEIGHTS | RANGES},
    "ops": [
        {"op": "MatMul", "inputs": ["x", "w0"], "outputs": ["h"]},
        {"op": "MatMul", "inputs": ["h", "w1"], "outputs": ["p"]},
        {"op": "MatMul", "inputs": ["h", "w2"], "outputs": ["q"]},
    ],
}


@pytest.fixture
def model(daemon):
    daemon.rpc("graph", run="r", graph=GRAPH)
    daemon.rpc("observe", run="r", step=0, ranges=RANGES, weights=WEIGHTS)


def open_as_if_it_took(page, view, load_ms):
    """Whether the curve starts by itself goes by the page's clock."""
    script = """let now = 0; performance.now = () => (now += arguments[1]);
        import("/web/route.js").then(({ go }) => go(arguments[0]))"""
    page.open().driver.execute_script(script, view, load_ms)
    page.find(".verdict")


def test_the_figures_are_the_outputs_and_the_costliest_tensor_leads(page, daemon, model):
    solution = daemon.rpc("solve", run="r")
    predicted, tensors = solution["predicted"], solution["tensors"]
    page.open("?run=r").find(".verdict h2", "Meets the goal of 20 dB, with doubts")
    assert page.texts(".doubts strong") == ["No gains were measured,"]
    figures = page.texts(".figures dd:not(.note)")
    assert figures[:3] == [f"{predicted['snr_db']:.1f} dB", "197 kB", "100%"]
    shares = [tensors[name]["noise_share"] for name in page.texts(".tensors a")]
    assert len(set(shares)) > 1 and shares == sorted(shares, reverse=True)
    shown = page.texts(".tensors td.snr")[0]
    assert float(shown[:-1]) == pytest.approx(100 * shares[0], rel=0.05)
    page.find(".tensors a").click()
    page.find(".figures", f"Share of noise{shown}")


def test_measured_gains_leave_no_doubt(page, daemon):
    gain = {"gain": {"passes": 1, "noise": [1e-4], "offset": [0]}}
    daemon.rpc("graph", run="r", graph=GRAPH)
    daemon.rpc("observe", run="r", ranges=RANGES, weights=WEIGHTS)
    daemon.rpc("observe", run="r", summaries=dict.fromkeys(RANGES, gain))
    assert page.open("?run=r").texts(".verdict.is-good h2") == ["Meets the goal of 20 dB"]


def test_a_rounding_that_two_ops_read_counts_once(page, daemon, model):
    ops = [{"op": "Erf", "inputs": ["x"], "outputs": ["h"]}, *GRAPH["ops"][1:]]
    daemon.rpc("graph", run="r", graph=GRAPH | {"ops": ops, "outputs": ["h", "p", "q"]})
    assert [use["tensor"] for use in daemon.rpc("solve", run="r")["uses"]] == ["h", "h"]
    page.open("?run=r").find(".tensors td.kind", "into 2 MatMul")
    shares = [float(text[:-1]) for text in page.texts(".tensors td.snr") if text]
    assert sum(shares) == pytest.approx(100, abs=3)
    itself = daemon.rpc("diff", before={"run": "r", "target": "q4_0"}, after={"run": "r"})
    assert sum(row["after"]["noise_share"] for row in itself["tensors"]) == pytest.approx(1, 1e-4)


def test_a_point_of_the_curve_sets_the_goal(page, daemon, model):
    open_as_if_it_took(page, "?run=r", 5000)
    assert daemon.metric("solves_total") == 1
    page.find("button", "Solve for the curve").click()
    page.find("[role=status]", "Choose a point")
    page.find(CURVE).send_keys(Keys.HOME)
    page.find(".readout", "this solution")
    page.press(Keys.RIGHT)
    ratio, _, label = page.find(".readout", "goal").text.splitlines()[0].partition(", ")
    goal = int(label.split()[1])
    assert ratio == f"{daemon.rpc('solve', run='r', goal_db=goal)['predicted']['snr_db']:.1f} dB"
    n_solves = daemon.metric("solves_total")
    ActionChains(page.driver).click(page.find(".pointing .cursor")).perform()
    page.find(".verdict h2", f"Meets the goal of {goal} dB")
    assert page.driver.current_url.endswith(f"?run=r&goal={goal}")
    assert page.texts(".figures dd")[0] == ratio
    page.find("[role=status]", "Choose a point")
    assert daemon.metric("solves_total") == n_solves + 1


def test_a_goal_that_cannot_be_met_is_told(page, model):
    page.open("?run=r&target=fixed-point").find("#goal").send_keys("140", Keys.ENTER)
    page.find(".verdict.is-bad", "Misses the goal of 140 dB by")
    page.open("?run=r&goal=140").find(".verdict.is-bad", "Nothing is quantized")
    page.open("?run=r&goal=999").find(".failure", "a number of dB up to 150")


def test_a_language_models_target_has_a_size_in_place_of_a_goal(page, model):
    open_as_if_it_took(page, "?run=r&goal=30", 0)
    Select(page.find("#target")).select_by_visible_text("q4_0")
    page.find(".verdict h2", "No goal is set")
    page.find("[role=status]", "Choose a point")
    page.find(CURVE).send_keys(Keys.END, Keys.ENTER)
    page.find(".figures", "Bits per weight8.5")
    assert page.find("#bits").get_attribute("value") == "8.5"
    assert page.open("?run=r&target=fp8").all(f"#goal, #bits, {CURVE}") == []


def test_statistics_that_are_older_than_the_weights_are_told(page, daemon, model):
    def doubts(view):
        return " ".join(page.open(view).texts(".doubts li"))

    fresh = {name: RANGES[name] for name in "xpq"}
    for _ in range(8):
        daemon.rpc("observe", run="r", step=1000, ranges=fresh)
    assert "older" not in doubts("?run=r")
    daemon.rpc("observe", run="r", step=1000, weights=WEIGHTS)
    daemon.rpc("save", run="r", name="v1")
    assert "of step 1,000, and the values of 1 tensor go back to step 0" in doubts("?run=r&q=stale")
    assert page.texts(".tensors a") == ["h"]
    assert "may be older than the weights" in doubts("?run=r&saved=v1")

    for _ in range(8):
        daemon.rpc("observe", run="r", step=2000, ranges=RANGES, weights=WEIGHTS)
    assert "weights" not in doubts("?run=r")
    for view in "?run=r&to=1000", "?run=r&saved=v1":
        assert "the weights of step 1,000, and the run is at step 2,000" in doubts(view)


def test_without_a_graph_there_is_no_verdict(page, daemon):
    daemon.rpc("observe", run="r", ranges={"x": [0, 1]})
    page.open("?run=r").find(".verdict h2", "not predicted")
    assert page.texts("th.snr") == ["Own SNR"] and page.all("#goal, .chart") == []
