"""Processes of tests/programs/rank.c, and the variables that launchers give them."""

import os
import subprocess

from places import BUILD

PLAIN, FROM_LAUNCHER, ALONE = 0, -1, 1

# By launcher: the variables of one of two ranks, on a host each, in start number `n`.
LAUNCHERS = {
    "slurm": lambda rank, n: {
        "SLURM_JOB_ID": 7,
        "SLURM_STEP_ID": n,
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": 2,
    },
    "open mpi": lambda rank, n: {
        "OMPI_COMM_WORLD_RANK": rank,
        "OMPI_COMM_WORLD_SIZE": 2,
        "PMIX_NAMESPACE": f"prterun-host-{n}@1",
        "SLURM_JOB_ID": 7,
        "SLURM_PROCID": 0,
        "SLURM_STEP_NUM_TASKS": 1,
    },
    "pmi": lambda rank, n: {"PMI_RANK": rank, "PMI_SIZE": 2, "MPI_LOCALNRANKS": 1},
    "torchrun": lambda rank, n: {
        "RANK": rank,
        "WORLD_SIZE": 2,
        "LOCAL_WORLD_SIZE": 1,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": n * rank,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
    },
}


class Rank:
    def __init__(self, address, run="r", ranks=PLAIN, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        self.process = subprocess.Popen(
            [BUILD / "tests" / "rank", run, str(ranks)],
            env=os.environ | {"CALIBRANT_ADDR": address} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def do(self, *lines):
        assert [self.ask(line) for line in lines] == ["ok"] * len(lines)
        return self

    def end(self, status=0):
        """Gives its standard error."""
        said = self.process.communicate(timeout=120)[1]
        assert self.process.returncode == status, said
        return said
