"""Each limit at its edge and past it, under a cap on memory. The largest are in tests/soak."""

import contextlib
import itertools
import resource
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from caps import cap_memory, check_edge, of_batch, of_bytes, of_depth, of_elements
from crowd import write_at_once
from job import Job
from wire import wait_until

MIB = 1 << 20


@pytest.fixture
def capped(new_daemon):
    def start(*flags):
        return cap_memory(new_daemon("--memory-budget", "16MiB", *flags).start(), 256 * MIB)

    return start


def fill(daemon, n_channels):
    """Gives the run "wide" a tensor whose details take about ten bytes a channel."""
    column = struct.pack("<f", 1) * n_channels
    summary = {"min": 1, "max": 1, "slices": {"axis": 0, "min": column, "max": column}}
    daemon.rpc("observe", run="wide", summaries={f"t{n_channels}": summary})


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (of_depth, 30),
        (lambda n: of_batch(run="r" * n), 1024),
        (lambda n: of_batch(ranges={"t" * n: [0, 1]}), 1024),
        (lambda n: of_batch(writer="w" * n, seq=1), 1024),
        (lambda n: of_batch(attempt="a" * n), 1024),
        (lambda n: of_batch(attempt="a", rank=0, ranks=n), 131072),
    ],
    ids=["depth", "run", "tensor", "writer", "attempt", "ranks"],
)
def test_a_fixed_limit(capped, make, most):
    check_edge(capped(), make, most)


@pytest.mark.parametrize(("make", "most"), [(of_bytes, 12 * MIB), (of_elements, 12 * MIB // 25)])
def test_a_message_counts_as_it_is_unpacked(capped, make, most):
    with capped().connect() as client:
        client.socket.sendall(make(most * 99 // 100))
        assert 'key "x"' in client.next_refusal()
        # Its first bytes say enough.
        client.socket.sendall(make(most)[:32])
        assert client.next_refusal().startswith("limit: the message: it needs")


def test_a_stalled_message_shuts_out_nobody_for_long(capped):
    daemon = capped()
    with daemon.connect() as stalled, daemon.connect() as second:
        stalled.socket.sendall(of_bytes(10 * MIB)[:-1])
        wait_until(lambda: daemon.metric("memory_used_bytes") >= 10 * MIB - 1)
        second.socket.sendall(of_bytes(4 * MIB))
        assert second.next_refusal().startswith("unavailable: the message: the daemon's memory")
        assert daemon.rpc("observe", run="r", ranges={"x": [0, 1]}) == {"status": "stored"}
        assert "stalled" in stalled.next_refusal()
    with daemon.connect() as second:
        second.socket.sendall(of_bytes(4 * MIB))
        assert 'key "x"' in second.next_refusal()


def test_large_messages_that_compete_all_get_through(capped):
    daemon, message = capped(), of_bytes(7 * MIB)

    def insist(_):
        while True:
            with daemon.connect() as client:
                client.socket.sendall(message)
                if not (refusal := client.next_refusal()).startswith("unavailable"):
                    return refusal
            time.sleep(0.05)

    with ThreadPoolExecutor(8) as pool:
        assert all('key "x"' in refusal for refusal in pool.map(insist, range(8)))
    wait_until(lambda: daemon.metric("memory_used_bytes") == 0)


def test_a_fast_writer_is_slowed_and_not_refused(capped):
    """It sends twice the budget at once."""
    daemon = capped()
    batch, n = of_batch(ranges={f"{i:0200}": [0, 1] for i in range(200)}), 800
    with daemon.connect() as client:
        sender = threading.Thread(target=client.socket.sendall, args=(batch * n,))
        sender.start()
        assert {client.next_refusal() for _ in range(n)} == {""}
        sender.join()


def test_a_silent_reader_holds_up_nobody(capped):
    daemon = capped()
    fill(daemon, 100_000)
    with daemon.connect() as silent:
        silent.socket.sendall(silent.pack("stats", {"run": "wide", "detail": True}) * 1000)
        wait_until(lambda: daemon.metric("memory_used_bytes") > MIB)
        assert daemon.rpc("stats", run="wide", detail=True) == silent.result()
        assert daemon.metric('requests_total{method="stats",code="ok"}') < 100
    wait_until(lambda: daemon.metric("memory_used_bytes") == 0)


def test_a_stalled_http_reader_gives_its_memory_back(new_daemon):
    daemon = new_daemon("--memory-budget", "16MiB").start()
    fill(daemon, 1_000_000)
    host, port = daemon.http_address.split(":")
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((host, int(port)))
        stalled.sendall(b"GET /api/stats?run=wide&detail=true HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert daemon.metric("memory_used_bytes") > 8 * MIB
        wait_until(lambda: stalled.recv(16) and daemon.metric("memory_used_bytes") == 0)
    assert daemon.metric('refusals_total{reason="timeout"}') > 0


def test_an_answer_past_the_budget_is_an_error(capped):
    daemon = capped()
    for n_channels in (700_000, 700_001):
        fill(daemon, n_channels)
    with daemon.connect() as client:
        assert client.refusal("stats", run="wide", detail=True).startswith("limit: the answer")
        assert client.refusal("stats", run="wide", detail=True, tensors=["t700000"]) == ""
    assert daemon.get("/api/stats?run=wide&detail=true")[0] == 413


def test_declared_names_count_against_the_budget(capped):
    daemon = capped()
    with daemon.connect() as client:
        for first in itertools.count(0, 1000):
            names = [f"{first + i:01000}" for i in range(1000)]
            if refusal := client.refusal("declare", first=first, names=names):
                break
        assert "--memory-budget" in refusal and 8000 <= first <= 12000
        assert client.refusal("declare", first=0, names=names) == ""
        assert MIB <= daemon.metric("memory_used_bytes") < 2 * MIB
    wait_until(lambda: daemon.metric("memory_used_bytes") == 0)


def test_connections(capped):
    daemon = capped("--max-connections", "3")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect()) for _ in range(4)]
        assert [client.refusal("ping") for client in clients[:3]] == [""] * 3
        assert "unavailable: the daemon is at its limit of 3 conn" in clients[3].refusal("ping")
        clients[0].socket.close()
        wait_until(lambda: daemon.metric("connections") == 2)
        assert daemon.rpc("ping")


def test_http_connections(new_daemon):
    daemon = new_daemon("--auth-timeout", "60s").start()
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(contextlib.closing(daemon.http())) for _ in range(300)]
        for link in held:
            link.request("GET", "/healthz")
            assert link.getresponse().read() == b"ok\n"
        # 224 stay open. Neighbours may fall idle in either order, on their several threads.
        assert held[-270].sock.recv(1) == b""
        held[-180].request("GET", "/api/runs")
        assert held[-180].getresponse().status == 200
        assert daemon.get("/healthz") == daemon.get("/readyz") == (200, "ok\n")


@pytest.mark.own_store
def test_transfers(daemon):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect()) for _ in range(33)]
        refusals = [client.refusal("import", run="r", data=b"x", more=True) for client in clients]
        assert refusals[:32] == [""] * 32 and "limit of 32 backups" in refusals[32]
        assert clients[32].refusal("backup") == ""


def test_clients_cannot_use_up_the_descriptors(new_daemon):
    daemon = new_daemon()
    daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512)))
    most = int(daemon.metric("max_connections"))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(daemon.connect()) for _ in range(600)]
        assert 64 < most < 512 and "limit of" in clients[most].next_refusal()
        assert clients[most - 1].rpc("observe", run="r", ranges={"x": [0, 1]})
        assert clients[-1].socket.recv(1) == b""
        assert daemon.get("/readyz")[0] == 200


def test_an_idle_connection_is_closed_and_the_library_goes_on(capped, build_dir):
    daemon = capped("--idle-timeout", "500ms")
    with Job(build_dir, daemon.address, 1) as job:
        job.advance(1)
        wait_until(lambda: daemon.metric('refusals_total{reason="timeout"}') == 1)
        with daemon.connect() as idle, daemon.connect() as busy:
            wait_until(lambda: busy.rpc("ping") and daemon.metric("connections") == 1)
            assert "idle for over 500 ms" in idle.next_refusal()
        job.advance(1)
    assert daemon.rpc("stats", run="job")["tensors"]["activation"]["batches"] == 2


def start_solves(daemon, stack, n, n_tensors=400):
    """Has `n` long solves, all different, reach the daemon at one moment."""
    bins = {"first": 3000, "counts": b"\x01" + bytes(range(1, 251)) * 4}
    ends = struct.unpack("<2f", struct.pack("<2I", 3000 << 18, 3999 << 18))
    summary = {"min": ends[0], "max": ends[1], "count": 125500, "histogram": {"positive": bins}}
    daemon.rpc("observe", run="r", summaries={f"t{i}": summary for i in range(n_tensors)})
    clients = [stack.enter_context(daemon.connect()) for _ in range(n)]
    assert all(client.rpc("ping") for client in clients)
    daemon.process.send_signal(signal.SIGSTOP)
    for i, client in enumerate(clients):
        client.send("solve", run="r", method="entropy", floor_db=i)
    daemon.process.send_signal(signal.SIGCONT)
    return clients


def test_queued_solves_are_bounded_and_hold_up_nothing_else(new_daemon):
    daemon = new_daemon("--solve-threads", "1", "--max-queued-solves", "7").start()
    with contextlib.ExitStack() as stack:
        clients = start_solves(daemon, stack, 9)
        assert daemon.rpc("observe", run="s", ranges={"x": [0, 1]}) and daemon.rpc("stats", run="s")
        assert daemon.metric("queued_solves") > 0
        refusals = sorted(client.next_refusal() for client in clients)
    assert refusals[:8] == [""] * 8 and "limit of 8 solves" in refusals[8]


def test_sigterm_finishes_the_running_solve_and_refuses_the_queued(new_daemon):
    daemon = new_daemon("--solve-threads", "1").start()
    with contextlib.ExitStack() as stack:
        clients = start_solves(daemon, stack, 32)
        wait_until(lambda: daemon.metric('requests_total{method="solve",code="ok"}') > 0)
        daemon.process.terminate()
        refusals = {client.next_refusal() for client in clients}
    assert refusals == {"", "unavailable: the daemon is stopping"}
    assert daemon.stop() == 0


def test_sigterm_answers_a_solve_that_outlasts_the_clients_time(daemon):
    with contextlib.ExitStack() as stack:
        (client,) = start_solves(daemon, stack, 1, n_tensors=4000)
        idle = stack.enter_context(daemon.connect())
        assert idle.rpc("ping")
        wait_until(lambda: daemon.metric("solves_total") == 1)
        daemon.process.terminate()
        assert idle.socket.recv(1) == b""
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(5.1)
        daemon.process.send_signal(signal.SIGCONT)
        assert len(client.result()["tensors"]) == 4000
    assert daemon.stop() == 0


def test_further_signals_do_not_spoil_a_stop(daemon):
    while daemon.process.poll() is None:
        daemon.process.terminate()
        time.sleep(0.0001)
    assert daemon.stop() == 0


def test_sigterm_acknowledges_exactly_what_it_stores(daemon):
    with daemon.connect() as client, daemon.connect():

        def flood():
            with contextlib.suppress(OSError):
                for _ in range(10_000):
                    client.socket.sendall(of_batch(ranges={"x": [0, 1]}) * 1000)

        sender = threading.Thread(target=flood)
        sender.start()
        n_acknowledged = 0
        with pytest.raises(ConnectionResetError, match="hung up"):
            while client.result():
                n_acknowledged += 1
                if n_acknowledged == 2000:
                    daemon.process.terminate()
        client.socket.shutdown(socket.SHUT_RDWR)
        sender.join()
    assert daemon.process.wait(60) == 0
    assert daemon.start().rpc("stats", run="r")["tensors"]["x"]["batches"] == n_acknowledged


def test_many_connections_write_at_once(daemon):
    batches, times = write_at_once(daemon, 200, seconds=0.5)
    assert min(batches) >= 1 and times
