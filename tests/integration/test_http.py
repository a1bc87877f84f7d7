"""The probes, the metrics and the JSON API."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest
from wire import wait_until

NAME = 'a/b &"<script>é'


@pytest.fixture
def daemon(daemon):
    for run in (NAME, "1"):
        daemon.rpc("observe", run=run, step=3, ranges={"x": [0, 2.55], "y": [-1, 1]})
    return daemon


def test_the_probes_answer_under_any_name(daemon):
    for path in ("/healthz", "/readyz", "/readyz?verbose"):
        assert daemon.get(path, Host="pod.example") == (200, "ok\n")


def test_the_api_answers_as_the_rpc_does(daemon):
    assert daemon.get("/api/runs") == (200, daemon.rpc("runs"))
    assert daemon.get(f"/api/solve?run={quote(NAME)}&method=minmax") == (
        200,
        daemon.rpc("solve", run=NAME, method="minmax"),
    )
    params = {"run": "1", "detail": True, "steps": [0, None], "tensors": ["x"]}
    expected = (200, daemon.rpc("stats", **params))
    assert daemon.get("/api/stats", body=json.dumps(params)) == expected
    assert daemon.get("/api/stats?run=1&detail=true&steps=[0,null]&tensors=[%22x%22]") == expected


@pytest.mark.parametrize(
    ("path", "body", "status", "expected"),
    [
        ("/api/stats?run=no", None, 404, 'there is no run "no"'),
        ("/api/stats", None, 400, '"run" is missing'),
        ("/api/stats?run=1&run=1", None, 400, "run"),
        ("/api/stats?run=%ff", None, 400, "UTF-8"),
        ("/api/stats?run=1%00", None, 400, "NUL"),
        ("/api/stats?run=1", "{}", 400, "not both"),
        ("/api/stats", "{", 400, "the body: line 1"),
        ("/api/stats", "[" * 30 + "]" * 30, 413, "30 levels"),
        ("/api/stats", '{"run": "no"}'.ljust(65536), 404, "no run"),
        ("/api/stats", '{"run": "no"}'.ljust(65537), 413, "65536 bytes"),
        ("/api/slove", None, 404, "unknown method"),
        ("/api/%ff", None, 400, "UTF-8"),
        ("/healthzz", None, 404, "no such path"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_names_its_cause(daemon, path, body, status, expected):
    got, error = daemon.get(path, body=body)
    assert (got, expected in error["message"]) == (status, True), error


def test_nothing_can_be_changed(daemon):
    before = daemon.rpc("runs")
    for method in ("delete", "observe", "graph", "declare", "auth"):
        assert daemon.get(f"/api/{method}", body='{"run": "1"}')[0] == 403
    assert daemon.get("/api/runs", method="DELETE")[0] == 405
    assert daemon.rpc("runs") == before


def test_a_foreign_page_reads_nothing(daemon):
    own = daemon.http_address
    for path in ("/api/runs", "/metrics"):
        for headers in [
            {"Host": "rebound.example:7342"},
            {"Host": "localhost.rebound.example"},
            {"Host": "127.0.0.1.rebound.example"},
            {"Host": "rebound.example", "Origin": "http://rebound.example"},
            {"Origin": "http://foreign.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ]:
            assert daemon.get(path, **headers)[0] == 403, headers
        for headers in [
            {"Host": "localhost:8080"},
            {"Host": "[::1]:7342"},
            {"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"},
        ]:
            assert daemon.get(path, **headers)[0] == 200, headers
    link = daemon.http()
    link.request("GET", "/api/runs")
    names = [name.lower() for name, _ in link.getresponse().getheaders()]
    assert "x-content-type-options" in names
    assert not any(name.startswith("access-control") for name in names)


def test_a_foreign_page_cannot_post_a_request_to_the_rpc_port(daemon):
    with daemon.connect() as page:
        page.socket.sendall(b"POST / HTTP/1.1\r\n\r\n" + page.pack("delete", {"run": "1"}))
        assert "not HTTP" in page.next_refusal()
        assert page.socket.recv(1) == b""
    assert len(daemon.rpc("runs")["runs"]) == 2


def test_the_metrics_count_and_pass_promtool(daemon):
    daemon.get("/api/stats?run=no")
    assert daemon.metric('requests_total{method="observe",code="ok"}') == 2
    assert daemon.metric('requests_total{method="stats",code="not_found"}') == 1
    assert daemon.metric('request_seconds_bucket{method="observe",le="+Inf"}') == 2
    assert daemon.metric("commits_total") >= 2
    wait_until(lambda: daemon.metric("connections") == daemon.metric("memory_used_bytes") == 0)
    text = daemon.get("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_many_ask_at_once(daemon):
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(daemon.get, ["/api/solve?run=1"] * 64))
    assert answers == [(200, daemon.rpc("solve", run="1"))] * 64


def test_a_request_that_trickles_in_is_cut_off(new_daemon):
    daemon = new_daemon("--auth-timeout", "300ms").start()
    host, port = daemon.http_address.split(":")
    with socket.create_connection((host, int(port))) as slow, pytest.raises(ConnectionError):
        slow.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        wait_until(lambda: not slow.send(b"x"))


@pytest.mark.own_store
def test_calls_that_wait_leave_room_for_the_probes(new_daemon, postgres):
    url = postgres.new_url()
    daemon = new_daemon("--db-timeout", "1m", database=url).start()
    daemon.rpc("observe", run="r", ranges={"x": [0, 1]})
    with ExitStack() as stack:
        with postgres.locking("calibrant_records", url):
            links = [stack.enter_context(closing(daemon.http())) for _ in range(200)]
            for link in links:
                link.request("GET", "/api/solve?run=r")
            wait_until(lambda: daemon.metric('refusals_total{reason="connections"}') == 8)
            assert daemon.get("/healthz") == (200, "ok\n")
        statuses = [link.getresponse().status for link in links]
    assert sorted(statuses) == [200] * 192 + [503] * 8
