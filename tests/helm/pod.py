"""Does a kubelet's part with a process: mounts become folders, and ports free ones on loopback."""

import http.client
import re
import socket
import ssl
import subprocess

PROBES = ("startup", "liveness", "readiness")


class Container:
    """A container's files and environment."""

    def __init__(self, namespace, container, volumes, root):
        self.root = root
        self.mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
        for mount in container["volumeMounts"]:
            (volume,) = (volume for volume in volumes if volume["name"] == mount["name"])
            folder = root / mount["mountPath"][1:]
            folder.mkdir(parents=True, exist_ok=True)
            if claim := volume.get("persistentVolumeClaim"):
                assert namespace.get("PersistentVolumeClaim", claim["claimName"])
            for source in volume.get("projected", {}).get("sources", [volume]):
                secret = source.get("secret", {})
                name = secret.get("secretName", secret.get("name"))
                for item in secret.get("items", []):
                    (folder / item["path"]).write_text(namespace.secret(name, item["key"]))
        self.env = {
            variable["name"]: self.place(variable["value"])
            if "value" in variable
            else namespace.secret(**variable["valueFrom"]["secretKeyRef"])
            for variable in container.get("env", [])
        }

    def place(self, text):
        """Moves a path under the root. It must lie in a mount, as the rest is read-only."""
        flag, path = re.fullmatch(r"(--[\w-]+=)?(.*)", text).groups("")
        if not path.startswith("/"):
            return text
        assert any(f"{path}/".startswith(f"{mount}/") for mount in self.mounts), path
        return f"{flag}{self.root}{path}"


class Pod(Container):
    def __init__(self, namespace, bin_dir, root):
        spec = namespace.pod["spec"]
        (self.spec,) = spec["containers"]
        super().__init__(namespace, self.spec, spec["volumes"], root)
        declared = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        on_loopback = {
            f"--listen=0.0.0.0:{declared['rpc']}": "--listen=127.0.0.1:0",
            f"--http=0.0.0.0:{declared['http']}": "--http=127.0.0.1:0",
        }
        assert set(on_loopback) <= set(self.spec["args"])
        arguments = [on_loopback.get(text) or self.place(text) for text in self.spec["args"]]
        self.process = subprocess.Popen(
            [bin_dir / self.spec["command"][0], *arguments],
            env=self.env | {"TMPDIR": self.place("/tmp")},
            stdout=subprocess.PIPE,
            text=True,
        )
        lines = [self.process.stdout.readline() for _ in range(2)]
        assert all(lines), "the daemon did not start"
        self.ports = {
            name: int(line.rpartition(":")[2])
            for name, line in zip(("rpc", "http"), lines, strict=True)
        }
        self.address = f"127.0.0.1:{self.ports['rpc']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()
        assert self.process.returncode == 0

    def get(self, port, path, context=None, name=None, token=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.ports[port])
        connection.sock = socket.create_connection(("127.0.0.1", self.ports[port]), 30)
        if context:
            connection.sock = context.wrap_socket(connection.sock, server_hostname=name)
        # A kubelet and Prometheus both name the pod's address.
        headers = {"Host": "10.1.2.3:7342"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def probe(self, kind):
        """Like a kubelet, it sends no token and verifies no certificate."""
        probe = self.spec[f"{kind}Probe"]["httpGet"]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return self.get(probe["port"], probe["path"], probe["scheme"] == "HTTPS" and context)[0]
