"""Saved solutions, explanations through the daemon, and queries that are not solved twice."""

import json
import subprocess


def observe(client, step, top):
    client.rpc("observe", run="r", step=step, ranges={"x": [0, top]})


def test_a_saved_solution_stays_as_it_was_while_the_run_goes_on(daemon, client):
    observe(client, 0, 2.55)
    options = {"target": "onnxruntime", "method": "minmax", "steps": [0, None]}
    solution = client.rpc("solve", run="r", **options)
    label = client.rpc("save", run="r", name="première", options=options)
    assert [label[key] for key in ("target", "steps", "options")] == [
        "onnxruntime",
        [0, 0],
        options,
    ]
    client.rpc("observe", run="r", attempt="rerun", step=0, ranges={"x": [0, 255]})
    daemon.kill()
    assert daemon.start().rpc("solution", run="r", name="première") == solution
    assert daemon.rpc("solve", run="r", **options)["tensors"]["x"]["scales"] == [1]
    assert daemon.rpc("solutions", run="r") == {"solutions": [label]}


def test_a_name_is_only_replaced_on_request(client):
    observe(client, 0, 2.55)
    client.rpc("save", run="r", name="a")
    observe(client, 1, 255)
    assert client.refusal("save", run="r", name="a").startswith("conflict")
    assert client.rpc("solution", run="r", name="a")["tensors"]["x"]["scales"] == [0.01]
    client.rpc("save", run="r", name="a", replace=True)
    assert client.rpc("solution", run="r", name="a")["tensors"]["x"]["scales"] == [1]
    client.rpc("delete_solution", run="r", name="a")
    for method in ("solution", "delete_solution"):
        assert 'run "r" has no solution "a"' in client.refusal(method, run="r", name="a")


def test_solutions_go_with_their_run_and_a_failed_solve_saves_nothing(client):
    observe(client, 0, 1)
    client.rpc("save", run="r", name="a")
    assert client.refusal("save", run="r", name="b", options={"run": "other"}).startswith("invalid")
    client.rpc("delete", run="r")
    client.rpc("observe", run="r", summaries={"x": {"nan": 3}})
    assert client.refusal("save", run="r", name="b").startswith('unsolvable: tensor "x"')
    assert client.rpc("solutions", run="r") == {"solutions": []}


def test_a_repeated_query_is_solved_once_until_the_run_changes(daemon, client):
    def solves():
        return daemon.metric("solves_total")

    observe(client, 0, 2.55)
    first = client.rpc("solve", run="r")
    assert (daemon.rpc("solve", run="r"), solves()) == (first, 1)
    assert client.rpc("solve", run="r", target="tensorrt") != first
    assert "2.55" in str(client.rpc("explain", run="r", tensor="x")["explanation"])
    assert (client.rpc("solve", run="r"), solves()) == (first, 3)
    observe(client, 0, 255)
    assert (client.rpc("solve", run="r")["tensors"]["x"]["scales"], solves()) == ([1], 4)


def test_the_command_saves_lists_shows_and_deletes(daemon, client, bin_dir):
    def run(*words):
        return subprocess.check_output(
            [bin_dir / "calibrant", "--addr", daemon.address, *words], text=True
        )

    observe(client, 7, 2.55)
    table = run("solve", "r", "--method", "minmax", "--save", "v1")
    observe(client, 8, 255)
    assert run("solution", "r", "v1") == table
    assert json.loads(run("solution", "r", "v1", "--format", "json"))["method"] == "minmax"
    assert run("solutions", "r").splitlines()[1].split()[:4] == ["v1", "int8", "minmax", "7:7"]
    assert run("solve", "r", "--method", "minmax", "--save", "v1", "--replace") != table
    assert "255" in run("explain", "r", "x")
    run("delete", "r", "v1")
    assert len(run("solutions", "r").splitlines()) == 1
