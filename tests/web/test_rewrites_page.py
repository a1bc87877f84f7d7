"""A solution with a rewrite on the page."""

import uneven


def test_a_rewritten_type_is_marked_and_not_held_against_the_observed_values(page, daemon):
    uneven.fill(daemon, "r")
    predicted = daemon.rpc("solve", run="r")["predicted"]
    page.open("?run=r&sort=name").find(".figures", "by estimated gains, with 1 rewrite")
    assert page.texts(".figures dd")[0] == f"{predicted['snr_db']:.1f} dB"
    assert page.texts(".tensors .tag") == ["rewritten"] * 2
    assert page.texts(".tensors .scales")[-1] == "open"

    page.open("?run=r&tensor=w").find(".figures", "scales are found when the model is written")
    page.open("?run=r&tensor=h").find(".figures", "after a rewrite")
    assert "Clipped" not in page.texts(".figures dt")


def test_neither_is_a_format_whose_scales_come_later(page, daemon):
    uneven.fill(daemon, "r")
    page.open("?run=r&target=fp8&sort=name").find(".tensors tr", "dynamic")
    assert page.texts(".tensors .scales") == ["fp8"] * 2
    page.open("?run=r&target=fp8&tensor=h").find(".figures", "found for each token")
    assert "Clipped" not in page.texts(".figures dt")
