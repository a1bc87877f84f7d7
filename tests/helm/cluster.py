"""A real kube-apiserver and etcd on loopback. No controller or kubelet runs, and so no pod."""

import base64
import contextlib
import json
import os
import secrets
import socket
import subprocess
import time

import yaml
from keys import make_certificate
from places import ROOT

CHART = ROOT / "deploy/helm/calibrant"


class RefusedError(Exception):
    pass


def free_ports(n):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [one.getsockname()[1] for one in held]


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.kubeconfig = folder / "kubeconfig"
        # Nothing of the user's environment may lead these tools to another cluster.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(self.kubeconfig),
        }

    def spawn(self, program, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen([program, *flags], env=self.env, stdout=log, stderr=log)
        self.processes.append(process)

    def start(self):
        store, peer, api = free_ports(3)
        certificate, key = make_certificate(self.folder, "api")
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{api}", "certificate-authority": str(certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self.spawn(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=f"http://127.0.0.1:{store}",
            advertise_client_urls=f"http://127.0.0.1:{store}",
            listen_peer_urls=f"http://127.0.0.1:{peer}",
            initial_advertise_peer_urls=f"http://127.0.0.1:{peer}",
            initial_cluster=f"default=http://127.0.0.1:{peer}",
        )
        self.spawn(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{store}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=api,
            endpoint_reconciler_type="none",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="test",
            service_account_key_file=certificate,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.96.0.0/16",
            # Both count on controllers.
            disable_admission_plugins="ServiceAccount,StorageObjectInUseProtection",
        )
        deadline = time.monotonic() + 90
        while all(p.poll() is None for p in self.processes) and time.monotonic() < deadline:
            with contextlib.suppress(RefusedError):
                return self.run("kubectl", "get", "--raw=/readyz")
            time.sleep(0.5)
        raise RuntimeError((self.folder / "log").read_text()[-4000:])

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def run(self, tool, *arguments, given=None):
        command = [tool, f"--kubeconfig={self.kubeconfig}", *arguments]
        text = given if isinstance(given, str) else json.dumps(given)
        done = subprocess.run(command, env=self.env, input=text, text=True, capture_output=True)
        if done.returncode:
            raise RefusedError(done.stderr + done.stdout)
        return done.stdout


class Namespace:
    """One that enforces the restricted Pod Security level."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("Namespace", {"name": self.name, "labels": labels})

    def kubectl(self, *arguments, given=None):
        return self.cluster.run("kubectl", "-n", self.name, *arguments, given=given)

    def helm(self, *arguments, given=None):
        return self.cluster.run("helm", "-n", self.name, *arguments, given=given)

    def create(self, kind, metadata, *flags, **fields):
        given = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("create", "-f-", *flags, given=given)

    def add_secret(self, name, texts):
        self.create("Secret", {"name": name}, stringData=texts)

    def render(self, values=None, release="ml"):
        return self.helm("template", release, CHART, "-f-", given=values or {})

    def install(self, values=None):
        """Installs or upgrades, and keeps the notes and what the API server then has."""
        flags = ("--install", "--reset-values", "-f-")
        output = self.helm("upgrade", "ml", CHART, *flags, given=values or {})
        self.notes = output.partition("NOTES:\n")[2]
        self.refresh()
        return self

    def refresh(self):
        kinds = "deploy,svc,secret,pvc,pdb,netpol,servicemonitors,prometheusrules"
        self.objects = json.loads(self.kubectl("get", kinds, "-ojson"))["items"]

    def get(self, kind, name="ml-calibrant"):
        found = (o for o in self.objects if (o["kind"], o["metadata"]["name"]) == (kind, name))
        return next(found, None)

    def secret(self, name, key):
        return base64.b64decode(self.get("Secret", name)["data"][key]).decode()

    @property
    def pod(self):
        return self.get("Deployment")["spec"]["template"]

    def admit(self, pod):
        """Pod Security is enforced on pods alone, and there is no controller to make them."""
        metadata = pod["metadata"] | {"name": "trial"}
        self.create("Pod", metadata, "--dry-run=server", spec=pod["spec"])


def objects_of(manifest):
    return {one["kind"]: one for one in yaml.safe_load_all(manifest) if one}
