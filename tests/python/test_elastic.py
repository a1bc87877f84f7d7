"""A job of two torchrun agents on loopback, of which one node crashes and rejoins."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from wire import wait_until


def test_each_start_of_an_elastic_job_is_one_attempt(client, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    agents = []

    # This rendezvous keeps its port and its store, so only the restart counts change.
    def start_agent(node):
        command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"]
        command += [f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command += [f"--log-dir={tmp_path}", Path(__file__).with_name("elastic_job.py"), tmp_path]
        agents.append(subprocess.Popen(command))

    def workers_of(start):
        files = [tmp_path / f"{start}-{rank}" for rank in (0, 1)]
        wait_until(lambda: all(file.exists() for file in files), 90)
        return [tuple(map(int, file.read_text().split())) for file in files]

    try:
        (tmp_path / "start").write_text("100")
        start_agent(0)
        start_agent(1)
        workers = workers_of(100)
        (tmp_path / "start").write_text("1")
        # The node goes with its worker, and the other worker fails as it would in a collective.
        agents[1].kill()
        for pid, _ in workers:
            os.kill(pid, signal.SIGKILL)
        start_agent(1)
        assert sorted(restarts for _, restarts in workers_of(1)) == [0, 1]
    finally:
        (tmp_path / "done").touch()
        for agent in agents:
            agent.kill()
            agent.wait()

    run = client.run("r")
    attempts = run.attempts()
    assert [attempt["ranks_seen"] for attempt in attempts] == [2, 2]
    for attempt, start in zip(attempts, (1, 100), strict=True):
        solution = run.solve(attempt=attempt["attempt"], method="minmax")
        assert solution["tensors"]["x"]["range"] == [-start, start]
