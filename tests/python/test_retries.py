"""What the library tries again, and what it must not."""

import signal
import socketserver
import threading

import calibrant
import msgpack
import pytest
from keys import secret
from wire import wait_until


def test_a_job_takes_a_new_secret_from_its_file_without_an_error(daemon, tmp_path):
    def admit(name):
        (tmp_path / "tokens").write_text(f"job read,write {secret(name)}")
        if daemon.process.returncode is None:
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: daemon.get("/api/ping", secret(name))[0] == 200)

    assert daemon.stop() == 0
    admit("old")
    daemon.command += ["--tokens", tmp_path / "tokens"]
    daemon.start()
    with calibrant.connect(token_file=tmp_path / "token") as client:
        run = client.run("r")
        for n, name in enumerate(["old", "new", "newer"], 1):
            (tmp_path / "token").write_text(secret(name))
            admit(name)
            run.add("x", (0, 1))
            assert run.stats()["tensors"]["x"]["batches"] == n
        admit("another")
        with pytest.raises(calibrant.UnauthenticatedError, match="revoked"):
            client.runs()


def test_a_call_that_may_have_taken_effect_is_not_repeated():
    heard = []

    class LosesAnswers(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            for _, number, method, _ in msgpack.Unpacker(self.rfile):
                if method != "ping":
                    heard.append(method)
                    return
                self.wfile.write(msgpack.packb([1, number, None, {}]))

    once = ["observe", "save", "delete", "delete_solution", "import"]
    with socketserver.TCPServer(("127.0.0.1", 0), LosesAnswers) as node:
        threading.Thread(target=node.serve_forever, args=(0.01,), daemon=True).start()
        address = "{}:{}".format(*node.server_address)
        with calibrant.connect(f"{address},{address}") as client:
            for method in [*once, "stats"]:
                with pytest.raises(calibrant.UnavailableError):
                    client.call(method)
        node.shutdown()
    assert heard == [*once, "stats", "stats", "stats"]
