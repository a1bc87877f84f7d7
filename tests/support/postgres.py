"""A PostgreSQL server of the tests' own, reached through a socket in its private folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from wire import wait_until

# PostgreSQL refuses to run as root.
AS_OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def program(name):
    """Debian keeps the server's programs off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return found[-1] if found else name


def owned_folder():
    folder = Path(tempfile.mkdtemp(prefix="calibrant-pg-", dir="/tmp"))
    if AS_OWNER:
        os.chown(folder, AS_OWNER["user"], AS_OWNER["group"])
    return folder


def children_of(pid):
    def parent_of(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    stats = Path("/proc").glob("[0-9]*/stat")
    return [int(stat.parent.name) for stat in stats if parent_of(stat) == pid]


def kill_server(pid):
    """Stopped first, so that it neither forks nor reaps while its children are found."""
    os.kill(pid, signal.SIGSTOP)
    for each in *children_of(pid), pid:
        os.kill(each, signal.SIGKILL)


class Postgres:
    def __init__(self, primary=None):
        self.folder = owned_folder()
        self.data = self.folder / "data"
        self.schemas = itertools.count()
        if primary:
            command = ["pg_basebackup", "-d", primary.url(), "-R", "-c", "fast"]
        else:
            command = ["initdb", "-U", "postgres", "-A", "trust", "--no-locale"]
        self.run_as_owner(subprocess.run, *command, "-D", self.data, "--no-sync").check_returncode()

    def run_as_owner(self, how, name, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [program(name), *arguments]
            return how(command, cwd=self.folder, stdout=log, stderr=log, **AS_OWNER)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def start(self):
        options = ["-D", self.data, "-k", self.folder, "-h", "", "-p", "5432", "-N", "300"]
        self.process = None

        def is_ready():
            # It refuses to start for as long as a killed process is still on its way out.
            if not self.process or self.process.poll() is not None:
                self.process = self.run_as_owner(subprocess.Popen, "postgres", *options)
            return subprocess.run([program("pg_isready"), "-qd", self.url()]).returncode == 0

        wait_until(is_ready)
        return self

    def kill(self):
        kill_server(self.process.pid)
        self.process.wait()

    def url(self, user="postgres"):
        return f"postgresql://{user}@/postgres?host={self.folder}&port=5432"

    def sql(self, *statements, url=None):
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url or self.url()]
        command += [word for statement in statements for word in ("-c", statement)]
        return subprocess.check_output(command, text=True).strip()

    @contextmanager
    def locking(self, table, url):
        """Keeps everyone else from reading a table."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url], **pipes
        ) as session:
            print(f"BEGIN; LOCK {table}; SELECT 'locked';", file=session.stdin, flush=True)
            assert session.stdout.readline() == "locked\n"
            yield

    def configure(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'", "SELECT pg_reload_conf()")
        wait_until(lambda: self.sql(f"SHOW {name}") == value)

    def new_url(self):
        """Of an empty schema."""
        schema = f"store{next(self.schemas)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url()}&options=-csearch_path%3D{schema}"
