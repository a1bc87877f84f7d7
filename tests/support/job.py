"""A made-up job of several ranks, each a tests/programs/writer.c on the C library."""

import os
import subprocess

import msgpack


class Job:
    def __init__(self, build_dir, address, n_ranks, run="job"):
        self.ranks = [
            subprocess.Popen(
                [build_dir / "tests" / "writer", run, str(rank), str(n_ranks)],
                env=os.environ | {"CALIBRANT_ADDR": address},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(n_ranks)
        ]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for rank in self.ranks:
            if failure:
                rank.kill()
            rank.communicate(timeout=120)
        assert failure or [rank.returncode for rank in self.ranks] == [0] * len(self.ranks)

    def advance(self, *steps):
        """Has each rank observe so many more steps. Gives the peak memory of each in KiB."""
        for rank, n in zip(self.ranks, steps, strict=True):
            print(n, file=rank.stdin, flush=True)
        return [int(rank.stdout.readline()) for rank in self.ranks]


def everything(daemon, run="job"):
    """The bytes of a run's whole statistics, of each of its buckets, and of its solution."""
    with daemon.connect() as client:
        answers = [client.rpc("stats", run=run, detail=True), client.rpc("solve", run=run)]
        step, last = answers[0]["steps"]
        while step <= last:
            answers.append(client.rpc("stats", run=run, steps=[step, step], detail=True))
            step = answers[-1]["steps"][1] + 1
    return [msgpack.packb(answer) for answer in answers]
