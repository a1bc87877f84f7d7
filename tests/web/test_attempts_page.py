"""Earlier attempts on the page, and the link to a local daemon."""

import pytest
from selenium.webdriver.support.select import Select

SECRET = "only+for/its=owner"


def test_an_earlier_attempt_shows_with_its_graph_and_target(page, daemon):
    for attempt, top, target in ("<b>long</b>", 255, "onnxruntime"), ("crash", 510, None):
        graph = {"inputs": ["x"], "tensors": {f"c{top}": {"range": [0, 1]}}}
        daemon.rpc("graph", run="r", attempt=attempt, graph=graph, target=target)
        daemon.rpc("observe", run="r", attempt=attempt, step=0, ranges={"x": [0, top]})
    page.open("?run=r").find(".tensors a", "c510")
    assert page.texts("#attempt option")[0] == "crash: current, step 0, just now"
    Select(page.find("#attempt")).select_by_value("<b>long</b>")
    page.find(".tensors a", "c255")
    page.find(".verdict", "A later attempt has taken this one's place")
    assert Select(page.find("#target")).first_selected_option.text == "onnxruntime"
    page.find(".tensors a", "x").click()
    page.find(".figures", "0 to 255")
    Select(page.find("#attempt")).select_by_index(0)
    page.find(".figures", "0 to 510")
    assert page.driver.current_url.endswith("?run=r&tensor=x")
    page.open("?run=r&attempt=typo").find("main", 'has no attempt "typo"')


class TestOwner:
    @pytest.fixture
    def flags(self, tmp_path):
        (tmp_path / "tokens").write_text(f"owner admin {SECRET}\n")
        return ["--tokens", tmp_path / "tokens"]

    def test_a_link_signs_in_and_leaves_no_token_in_the_address(self, page):
        page.open().find("h1", "needs a token")
        page.open(f"#token={SECRET}").find("h1", "Runs")
        assert page.driver.current_url == page.url
