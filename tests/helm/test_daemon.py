"""The real daemon and client, run as the installed chart and its notes say."""

import re
import ssl
import subprocess

import pytest
from keys import make_certificate
from pod import PROBES, Pod
from wire import wait_until

SCRAPED = {"metrics": {"serviceMonitor": True}}


def write(job, namespace, pod):
    done = job(namespace, pod, "observe", "my-run", "x", "x.npy")
    assert done.returncode == 0, done.stderr


def scrape(namespace, pod):
    """Asks as the ServiceMonitor tells Prometheus to."""
    (endpoint,) = namespace.get("ServiceMonitor")["spec"]["endpoints"]
    token = namespace.secret(**endpoint["authorization"]["credentials"])
    context = name = None
    if endpoint.get("scheme") == "https":
        tls = endpoint["tlsConfig"]
        context = ssl.create_default_context(cadata=namespace.secret(**tls["ca"]["secret"]))
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        name = tls["serverName"]
    status, text = pod.get(endpoint["port"], endpoint["path"], context, name, token)
    assert status == 200, text
    return text


def test_the_default_serves_a_job_and_keeps_its_run(default, job, bin_dir, tmp_path):
    with Pod(default, bin_dir, tmp_path / "pod") as pod:
        assert [pod.probe(kind) for kind in PROBES] == [200] * 3
        write(job, default, pod)
        assert "token" in job(default, pod, "runs", CALIBRANT_TOKEN_FILE="").stderr
        assert job(default, pod, "runs", CALIBRANT_TLS="off").returncode != 0

    with Pod(default, bin_dir, tmp_path / "pod") as pod:
        # The notes' lines after port-forward, for which the address stands in.
        script = re.search(r"port-forward .*?\n(.*?)\n\n", default.notes, re.S)[1]
        env = default.cluster.env | {"CALIBRANT_ADDR": pod.address}
        env["PATH"] = f"{bin_dir}:{env['PATH']}"
        script = script.replace("calibrant runs", "calibrant runs --timeout-ms=10000")
        output = subprocess.check_output(["bash", "-ec", script], env=env, cwd=tmp_path, text=True)
        assert "my-run" in output
        reader = {"CALIBRANT_TOKEN": default.secret("ml-calibrant-tokens", "reader")}
        refused = job(default, pod, "delete", "my-run", CALIBRANT_TOKEN_FILE="", **reader)
        assert "scope" in refused.stderr


def test_settings_and_names_reach_the_daemon(namespace, bin_dir, tmp_path):
    settings = {"max-runs": 2000000, "max-connections": 77, "memory-budget": "64Mi"}
    names = ["calibrant.example", "192.0.2.7", "fd00::7"]
    namespace.install(SCRAPED | {"settings": settings, "tls": {"extraNames": names}})
    with Pod(namespace, bin_dir, tmp_path) as pod:
        metrics = scrape(namespace, pod).splitlines()
        assert "calibrant_max_connections 77" in metrics
        assert f"calibrant_memory_budget_bytes {64 << 20}" in metrics
        context = ssl.create_default_context(cadata=namespace.secret("ml-calibrant-tls", "ca.crt"))
        for name in [*names, "ml-calibrant", f"ml-calibrant.{namespace.name}.svc.cluster.local"]:
            assert pod.get("http", "/metrics", context, name)[0] == 401
        with pytest.raises(ssl.SSLCertVerificationError):
            pod.get("http", "/metrics", context, "other.example")


def test_the_users_own_secrets_are_used(namespace, job, bin_dir, tmp_path):
    files = make_certificate(tmp_path, "own", "IP:127.0.0.1,DNS:own.example")
    certificate, key = (path.read_text() for path in files)
    namespace.add_secret("own-tls", {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate})
    tokens = {"writer": "w" * 16, "metrics": "m" * 16}
    file = "jobs write {writer}\nprometheus read {metrics}\n".format(**tokens)
    namespace.add_secret("own-tokens", tokens | {"tokens": file})
    namespace.install(
        {
            "tls": {"existingSecret": "own-tls"},
            "tokens": {"existingSecret": "own-tokens"},
            "metrics": {"serviceMonitor": True, "serverName": "own.example"},
        }
    )
    assert not any(namespace.get("Secret", f"ml-calibrant-{name}") for name in ("tls", "tokens"))
    with Pod(namespace, bin_dir, tmp_path / "pod") as pod:
        write(job, namespace, pod)
        assert 'method="observe"' in scrape(namespace, pod)
        # Nothing signals the daemon when a kubelet delivers a changed Secret.
        (tmp_path / "new").write_text(file.splitlines()[1])
        (tmp_path / "new").replace(pod.place("/etc/calibrant/tokens/tokens"))
        wait_until(
            lambda: "revoked" in job(namespace, pod, "observe", "my-run", "x", "x.npy").stderr
        )


def test_behind_a_mesh_there_is_no_tls_but_there_are_tokens(namespace, job, bin_dir, tmp_path):
    namespace.install(SCRAPED | {"tls": {"external": True}})
    with Pod(namespace, bin_dir, tmp_path / "pod") as pod:
        assert [pod.probe(kind) for kind in PROBES] == [200] * 3
        write(job, namespace, pod)
        assert "my-run" in job(namespace, pod, "runs").stdout
        assert "calibrant_build_info" in scrape(namespace, pod)
        assert pod.get("http", "/api/runs")[0] == 401
