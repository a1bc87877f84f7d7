import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import calibrant
import numpy as np
import pytest
from wire import wait_until

GRAPH = {
    "inputs": ["x"],
    "outputs": ["y"],
    "tensors": {"w": {"shape": [2, 2], "weight": True}},
    "ops": [{"op": "Gemm", "inputs": ["x", "w"], "outputs": ["y"], "attrs": {"transB": 1}}],
}
W = np.array([[1.27, 0.5], [-2.54, 0.1]], np.float32)


def scale_of(run, name, **options):
    entry = run.solve(method="minmax", **options)["tensors"][name]
    return pytest.approx(entry["scales"], rel=1e-6), entry["zero_points"]


def test_a_solve_is_the_same_with_a_daemon_and_without(client):
    x, w = calibrant.Summary(), calibrant.Summary(axis=0)
    x.add(np.linspace(0, 2.55, 100))
    w.add(W)
    run = client.run("r")
    run.set_graph(GRAPH)
    run.add("x", x)
    run.add("y", (-4, 8))
    run.observe("w", W, axis=0, weight=True)
    here = calibrant.solve(GRAPH, {"x": x, "y": (-4, 8)}, {"w": w})
    assert here["tensors"]["w"]["scales"] == pytest.approx([0.01, 0.02])
    assert run.solve()["tensors"] == here["tensors"]
    assert run.summaries()["x"].to_dict() == x.to_dict()


def test_what_follows_a_flush_is_sent_without_one(client):
    run = client.run("r")
    for pause_s in 0, 0, 0.25:
        for _ in range(3):
            run.add("x", (0, 1))
            run.flush()
        time.sleep(pause_s)
        run.add("x", (0, 1))
        wait_until(lambda: run.progress.stored == run.progress.queued)
    assert ends_of(run) == {"x": [0, 1, 12]}


def test_threads_may_flush_one_run_at_once(client):
    run = client.run("r")

    def write(name):
        for step in range(100):
            run.add(name, (0, step), step)
            queued = run.progress.queued
            run.flush()
            assert run.progress.stored >= queued

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "xyz"))
    assert ends_of(run) == {name: [0, 99, 100] for name in "xyz"}


def ends_of(run):
    return {name: [t["min"], t["max"], t["batches"]] for name, t in run.stats()["tensors"].items()}


@pytest.mark.parametrize("form", [np.float32, np.float16, np.int64, np.asfortranarray, list])
def test_many_ranges_go_in_one_call(client, form):
    run, names = client.run("r"), ["x", "y"]
    run.add_ranges(names, form([[-1, 2], [3, 4]]), step=0)
    run.add_ranges(iter(names), form([[0, 5], [3, 3]]), step=1)
    names[1] = "z"
    run.add_ranges(names, form([[0, 0], [6, 7]]))
    run.add_ranges([], [])
    for step in 0, 1:
        run.add_ranges(["w"], form([[-9 + step, 9 - step]]), step, weight=True)
    assert ends_of(run) == {"x": [-1, 5, 3], "y": [3, 4, 2], "z": [6, 7, 1], "w": [-8, 8, 1]}


@pytest.mark.parametrize(
    ("names", "ranges", "message"),
    [
        (["x", "y"], [[0, 1], [3, 2]], 'tensor "y": min 3 is greater than max 2'),
        (["x", "y"], [[0, 1], [0, 1e300]], 'tensor "y": range .* is not finite in float32'),
        (["x", "y"], [0, 1, 2, 3], r"the shape \(4,\); 2 names need \(2, 2\)"),
        (["x"], [["0", "1"]], "Cannot cast"),
        ("xy", [[0, 1], [2, 3]], "names is one string"),
    ],
)
def test_bad_ranges_queue_nothing(client, names, ranges, message):
    run = client.run("r")
    with pytest.raises((ValueError, TypeError), match=message):
        run.add_ranges(names, ranges)
    assert run.progress.queued == 0


@pytest.mark.parametrize("values", [W.ravel(), W.ravel().tolist()])
def test_a_graph_may_hold_its_weights(values):
    graph = GRAPH | {"tensors": {"w": {"shape": np.array(W.shape), "values": values}}}
    solution = calibrant.solve(graph, {"x": (0, 1), "y": (-4, 8)})
    assert solution["tensors"]["w"]["scales"] == pytest.approx([0.01, 0.02])


def test_errors_have_classes_and_list_the_faults(client):
    run = client.run("r")
    with pytest.raises(calibrant.NotFoundError, match='"r"'):
        run.stats()
    run.set_graph(GRAPH)
    run.add("x", (0, 1))
    for solve in run.solve, lambda: calibrant.solve(GRAPH, {"x": (0, 1)}):
        with pytest.raises(calibrant.UnsolvableError) as raised:
            solve()
        assert sorted(fault["tensor"] for fault in raised.value.faults) == ["w", "y"]
    with pytest.raises(calibrant.InvalidError, match="tarjet"):
        run.solve(tarjet="int8")
    with pytest.raises(ValueError, match="step is -1"):
        run.observe("x", [1.0], step=-1)
    with pytest.raises(TypeError, match="set"):
        client.call("runs", a={1})
    loop = []
    loop.append(loop)
    with pytest.raises(calibrant.LimitError, match="nested"):
        client.call("runs", a=loop)
    run.close()
    with pytest.raises(ValueError, match="closed"):
        run.observe("x", [1.0])


def test_masked_tokens_are_left_out(client):
    run = client.run("r")
    run.observe("x", [[0, 2.55], [900, -900]], keep=[1, 0])
    assert scale_of(run, "x") == ([0.01], [-128])
    assert run.stats()["tensors"]["x"]["count"] == 2


def test_a_weight_has_the_same_scales_however_it_is_split(client):
    w = np.array([[1.27, 0.1], [0.2, -2.54], [0.127, 0], [-1, 12.7]], np.float32)
    splits = {
        "whole": [(w, (0, 0))],
        "rows": [(w[:2], (0, 0)), (w[2:], (2, 0))],
        "columns": [(w[:, :1], (0, 0)), (w[:, 1:], (0, 1))],
    }
    for name, shards in splits.items():
        for i, (shard, offset) in enumerate(shards):
            if i:
                with pytest.raises(calibrant.UnsolvableError, match="shard"):
                    client.run(name).solve()
            with client.run(name) as run:
                place = {"weight": True, "whole_shape": w.shape, "offset": offset}
                run.observe("w", shard, axis=0, **place)
                run.observe("flat", shard, **place)
        assert scale_of(client.run(name), "w") == ([0.01, 0.02, 0.001, 0.1], [0] * 4)
        assert scale_of(client.run(name), "flat") == ([0.1], [0])


def test_forked_workers_do_not_send_what_the_parent_holds(client):
    run = client.run("r")
    run.observe("x", np.ones(100))
    workers = [multiprocessing.get_context("fork").Process(target=run.close) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert run.stats()["tensors"]["x"]["count"] == 100


def test_a_killed_daemon_loses_nothing(daemon, client):
    batches = np.random.default_rng(0).normal(size=(100, 10))
    broken, unbroken = client.run("broken"), client.run("unbroken")
    for step, batch in enumerate(batches):
        broken.observe("x", batch, step)
        if step == 49:
            broken.flush()
            daemon.kill()
    assert broken.progress == (100, 50, 0)
    daemon.start()
    for step, batch in enumerate(batches):
        unbroken.observe("x", batch, step)
    assert broken.stats()["tensors"]["x"]["count"] == 1000
    assert broken.solve()["tensors"] == unbroken.solve()["tensors"]


def test_closing_says_what_was_not_stored(daemon):
    daemon.stop()
    with (
        pytest.raises(calibrant.UnavailableError, match="1 of 1 observations were not stored"),
        calibrant.connect(timeout_s=0.1) as client,
    ):
        client.run("r").observe("x", [1.0])


@pytest.mark.parametrize("call", ["run.flush()", "run.close()", "client.runs()"])
def test_ctrl_c_ends_a_wait_for_the_daemon(daemon, call):
    script = f"""
import calibrant, os, signal, threading
client = calibrant.connect(timeout_s=3600, answer_timeout_s=3600)
(run := client.run("r")).add("x", (0, 1))
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    {call}
except KeyboardInterrupt:
    os._exit(42)
"""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 42
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_a_script_that_closes_nothing_loses_nothing(client):
    script = "import calibrant; calibrant.connect().run('r').observe('x', [1, 2])"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert client.run("r").stats()["tensors"]["x"]["count"] == 2


def test_a_forked_worker_that_closes_nothing_loses_nothing(client):
    run = client.run("r")
    worker = multiprocessing.get_context("fork").Process(target=run.observe, args=("x", [1, 2]))
    worker.start()
    worker.join(60)
    assert run.stats()["tensors"]["x"]["count"] == 2


def test_a_query_sees_what_another_client_of_the_process_holds(client):
    with calibrant.connect() as other:
        other.run("r").add("x", (0, 2.55))
        assert scale_of(client.run("r"), "x") == ([0.01], [-128])


def test_a_tensor_is_explained(client):
    client.run("r").add("x", (0, 2.55))
    assert "scale 0.01" in client.run("r").explain("x")["explanation"][0]
    assert "scale 0.01" in calibrant.explain("x", summaries={"x": (0, 2.55)})["explanation"][0]


def test_a_token_is_passed_on(daemon):
    with pytest.raises(calibrant.Error, match="no-such-file"):
        calibrant.connect(token_file="no-such-file").runs()


@pytest.mark.parametrize("ranks", [1, "launcher"])
@pytest.mark.parametrize("steps", [range(1), range(20)])
def test_a_rerun_with_the_same_attempt_is_refused(client, ranks, steps):
    def job(top, steps, ranks=ranks):
        time.sleep(0.05)  # for the daemon to see that the one before has hung up
        with client.run("r", attempt="a", ranks=ranks) as run:
            for step in steps:
                run.add("x", (0, top), step)

    job(1, steps)
    with pytest.raises(calibrant.InvalidError, match="give a new attempt id"):
        job(80, range(30))
    job(2, [len(steps)])
    job(3, [0], ranks=0)
    x = client.run("r").stats()["tensors"]["x"]
    assert (x["max"], x["batches"]) == (3, len(steps) + 2)


def test_jobs_in_a_loop_that_never_closes_their_handles_stay_apart(client):
    for top, n_steps in (100, 1000), (1, 100):
        run = client.run("r")
        time.sleep(0.05)  # for the daemon to see that the one before has hung up
        for step in range(n_steps):
            run.add("x", (0, top), step)
    assert run.stats()["tensors"]["x"]["max"] == 1
