"""A daemon to test, and a client of it on nothing but msgpack and a socket."""

import http.client
import json
import signal
import socket
import subprocess
import time

import msgpack


def wait_until(condition, timeout_s=60):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.faults = error["code"], error["message"], error.get("faults")


class Connection:
    def __init__(self, address, tls=None):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.unpacker = msgpack.Unpacker(max_buffer_size=1 << 30)
        self.last_id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def finish(self):
        """Closes, and waits until the daemon has seen that."""
        self.socket.shutdown(socket.SHUT_WR)
        assert self.socket.recv(1) == b""

    def pack(self, method, params):
        self.last_id += 1
        return msgpack.packb([0, self.last_id, method, [params]])

    def send(self, method, /, **params):
        self.socket.sendall(self.pack(method, params))

    def reply(self):
        """The next whole reply, [1, id, error, result]."""
        while (message := next(self.unpacker, None)) is None:
            data = self.socket.recv(1 << 20)
            if not data:
                raise ConnectionResetError("the daemon hung up")
            self.unpacker.feed(data)
        return message

    def result(self):
        _, _, error, result = self.reply()
        if error:
            raise RpcError(error)
        return result

    def rpc(self, method, /, **params):
        self.send(method, **params)
        return self.result()

    def refusal(self, method, /, **params):
        """The call's error as "code: message", or "" if it has none."""
        self.send(method, **params)
        return self.next_refusal()

    def next_refusal(self):
        error = self.reply()[2]
        return f"{error['code']}: {error['message']}" if error else ""

    def pipeline(self, method, batches):
        """Sends all the calls at once, and gives each one's error code or status."""
        self.socket.sendall(b"".join(self.pack(method, params) for params in batches))
        replies = [self.reply() for _ in batches]
        return [error["code"] if error else result["status"] for _, _, error, result in replies]


class Daemon:
    """Keeps its port over restarts."""

    def __init__(self, program, database, *flags):
        self.command = [program, "--db", database, "--http", "127.0.0.1:0", *flags]
        self.database = database
        self.address = "127.0.0.1:0"
        self.process = None
        self.tls = None  # an ssl.SSLContext, for a daemon that speaks TLS
        self.token = None  # what `connect` and `get` show by default
        self._http_address = None

    def start(self, **popen):
        self.process = subprocess.Popen(
            [*self.command, "--listen", self.address], stdout=subprocess.PIPE, text=True, **popen
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), line
        self.address = line.split()[-1]
        self._http_address = None
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        status = self.process.wait(60)
        self.process.stdout.close()
        return status

    def kill(self):
        assert self.stop(signal.SIGKILL) == -signal.SIGKILL

    def connect(self, token=None):
        connection = Connection(self.address, self.tls)
        if token := self.token if token is None else token:
            connection.rpc("auth", token=token)
        return connection

    @property
    def http_address(self):
        if not self._http_address:
            self._http_address = self.process.stdout.readline().strip().split("://")[1]
        return self._http_address

    def http(self):
        if self.tls:
            return http.client.HTTPSConnection(self.http_address, context=self.tls, timeout=60)
        return http.client.HTTPConnection(self.http_address, timeout=60)

    def get(self, path, token=None, *, body=None, method=None, **headers):
        """Gives the status, and the body as a value if it is JSON, or else as text."""
        if token := self.token if token is None else token:
            headers["Authorization"] = f"Bearer {token}"
        link = self.http()
        link.request(method or ("POST" if body else "GET"), path, body, headers)
        response = link.getresponse()
        text = response.read().decode()
        link.close()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def metric(self, series):
        lines = self.get("/metrics")[1].splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines)[f"calibrant_{series}"])

    def rpc(self, method, /, **params):
        with self.connect() as connection:
            return connection.rpc(method, **params)
