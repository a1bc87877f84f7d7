"""Saved solutions on the page."""

import json

NAME = "<b>release</b> & 1"


def test_a_saved_solution_shows_as_it_was_saved(page, daemon, downloads):
    flawed = {"min": 0, "max": 255, "count": 9, "pos_inf": 2}
    daemon.rpc("observe", run="r", summaries={"x": flawed})
    assert page.open("?run=r").all(".saved") == []
    daemon.rpc("save", run="r", name=NAME, options={"method": "minmax"})
    daemon.rpc("observe", run="r", ranges={"x": [0, 510], "later": [0, 1]})

    page.open("?run=r").find(".saved li", f"{NAME} int8, minmax, all data; saved")
    page.find(".saved a", NAME).click()
    page.find("h1", NAME)
    assert page.driver.title == f"{NAME} · r · calibrant"
    assert page.find(".tensors .tensor", "2 inf") and page.texts(".tensors .scales") == ["1 : −128"]

    page.find("[aria-label='Download JSON']").click()
    (file,) = page.until(lambda: list(downloads.glob("r.*release*.json")))
    assert json.loads(file.read_text()) == daemon.rpc("solution", run="r", name=NAME)

    page.find(".tensors a", "x").click()
    page.find(".figures", "0 to 510")
    assert page.driver.current_url.endswith("?run=r&method=minmax&tensor=x")


def test_they_are_listed_though_the_run_no_longer_solves(page, daemon):
    daemon.rpc("observe", run="r", ranges={"x": [0, 1]})
    daemon.rpc("save", run="r", name=NAME)
    daemon.rpc("observe", run="r", attempt="a", rank=0, ranks=2, ranges={"x": [0, 1]})
    page.open("?run=r").find("main", "nothing has come from rank 1")
    page.find(".saved a", NAME)
    page.open("?run=r&saved=other").find("main", 'has no solution "other"')
