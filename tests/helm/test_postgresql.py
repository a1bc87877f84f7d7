"""Two replicas, as installed, on a real PostgreSQL that asks for TLS and a password."""

import os

import pytest
from cluster import free_ports
from keys import make_certificate
from pod import PROBES, Pod
from postgres import AS_OWNER, Postgres
from wire import wait_until

USER, PASSWORD = "ml team@site", "p@ss: /$(word)"


class GuardedPostgres(Postgres):
    def __init__(self):
        super().__init__()
        (self.port,) = free_ports(1)
        self.certificate, key = make_certificate(self.data, "server")
        key.chmod(0o600)
        if AS_OWNER:
            os.chown(key, AS_OWNER["user"], AS_OWNER["group"])
        self.certificate.chmod(0o644)
        rules = "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)

    def run_as_owner(self, how, name, *arguments):
        if name == "postgres":
            arguments += "-l", "--ssl-cert-file=server.pem", "-h", "127.0.0.1", "-p", str(self.port)
        return super().run_as_owner(how, name, *arguments)

    def url(self, user="postgres"):
        return super().url(user).replace("port=5432", f"port={self.port}")


@pytest.fixture
def database():
    with GuardedPostgres() as server:
        server.sql(
            f"CREATE USER \"{USER}\" PASSWORD '{PASSWORD}'",
            f'CREATE DATABASE calibrant OWNER "{USER}"',
        )
        yield server


def test_replicas_share_runs_and_outlast_the_database(namespace, database, job, bin_dir, tmp_path):
    namespace.add_secret("db", {"password": PASSWORD, "root": database.certificate.read_text()})
    postgresql = {
        "hosts": [f"127.0.0.1:{port}" for port in (*free_ports(1), database.port)],
        "user": USER,
        "passwordSecret": {"name": "db"},
        "caSecret": {"name": "db", "key": "root"},
    }
    namespace.install({"replicas": 2, "postgresql": postgresql})
    assert not namespace.get("PersistentVolumeClaim")
    with (
        Pod(namespace, bin_dir, tmp_path / "a") as one,
        Pod(namespace, bin_dir, tmp_path / "b") as other,
    ):
        assert [one.probe(kind) for kind in PROBES] == [200] * 3
        job(namespace, one, "observe", "my-run", "x", "x.npy").check_returncode()
        assert "my-run" in job(namespace, other, "runs").stdout
        database.kill()
        wait_until(lambda: one.probe("readiness") == 503)
        assert one.probe("liveness") == 200
        database.start()
        wait_until(lambda: one.probe("readiness") == 200)
