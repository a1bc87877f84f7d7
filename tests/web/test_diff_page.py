"""Finding runs and comparing them, on a daemon that teams share."""

import pytest
import uneven
from keys import secret, token_lines
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

ODD = "<b>a</b> & b=%41"
RUNS = ".runs tr:not([hidden]) a"


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "tokens").write_text(token_lines())
    return ["--tokens", tmp_path / "tokens"]


def sign_in(page, daemon, name):
    daemon.token = secret(name)
    page.open(f"#token={secret(name)}").find("h1", "Runs")


def test_a_saved_solution_is_compared_with_the_present_and_with_another_run(page, daemon):
    sign_in(page, daemon, "root")
    uneven.fill(daemon, "r")
    daemon.rpc("save", run="r", name=ODD, options={"rewrites": False, "goal_db": 0})
    daemon.rpc("observe", run=ODD, ranges={ODD: [0, 1]})
    answer = daemon.rpc("diff", before={"run": "r", "name": ODD}, after={"run": "r"})
    before, after = (answer[side]["predicted"]["snr_db"] for side in ("before", "after"))

    page.open("?run=r").find("a", "Compare").click()
    page.find("h1", "Compare")
    expected = [f"{before:.1f} dB", f"{after:.1f} dB", f"{after - before:+.1f} dB"]
    assert page.texts(".totals td")[:3] == [text.replace("-", "−") for text in expected]
    assert page.texts(".tensors a") == [row["tensor"] for row in answer["tensors"]] != []

    Select(page.find("#version-1")).select_by_index(1)
    page.find(".title", "Tensors: 5 the same.")
    Select(page.find("#run-1")).select_by_visible_text(ODD)
    page.find(".title", "Tensors: 1 added, 5 removed.")
    page.driver.refresh()
    page.find("#search").send_keys("added")
    assert page.texts(".tensors a") == [ODD] and page.all("main b") == []
    page.press(Keys.ENTER, Keys.ENTER)
    page.find("h1", ODD)


def test_a_tensor_of_a_saved_solution_links_to_that_solution(page, daemon):
    sign_in(page, daemon, "root")
    daemon.rpc("observe", run="r", ranges={ODD: [0, 1], "y": [0, 2]})
    daemon.rpc("save", run="r", name="v1", options={"target": "int16x8"})
    page.open("?run=r&vs_run=r&vs_saved=v1").find(".tensors a", ODD).click()
    page.find("h1", "v1")
    page.find(".tensors", "i16")
    assert page.texts(".tensors a") == [ODD]


def test_an_attempt_is_compared_with_the_one_before(page, daemon):
    sign_in(page, daemon, "root")
    for attempt, top in (ODD, 1), ("new", 2):
        daemon.rpc("observe", run="r", attempt=attempt, step=0, ranges={"x": [0, top]})
    page.open("?run=r").find("a", "Compare").click()
    page.find("h1", "Compare")
    assert page.texts(".tensors td.state") == ["i8, 0 to 1", "i8, 0 to 2"]
    Select(page.find("#target-1")).select_by_visible_text("int16x8")
    page.find(".tensors td.state", "i16")


def test_runs_are_found_by_owner_and_a_prefix_bounds_the_list_and_a_comparison(page, daemon):
    for token, run in ("team", "team/a"), ("root", "team/b"), ("root", "other"):
        daemon.token = secret(token)
        daemon.rpc("observe", run=run, ranges={"x": [0, 1]})
    sign_in(page, daemon, "root")
    assert sorted(page.texts("td.owner")) == ["root", "root", "team"] and page.find("td.owner")
    page.press("/", "ROOT team/")
    assert page.texts(RUNS) == ["team/b"]
    page.driver.refresh()
    page.find("[role=status]", "1 of 3")
    page.find("#search").send_keys(Keys.ENTER, Keys.ENTER)
    page.find("h1", "team/b")

    page.driver.get("about:blank")
    sign_in(page, daemon, "team")
    page.open("?run=team/a&vs_run=other").find(".failure", "Not allowed")
    assert page.texts("#run-0 option") == ["team/a", "team/b"]
    Select(page.find("#run-1")).select_by_visible_text("team/b")
    page.find(".title", "1 the same")
