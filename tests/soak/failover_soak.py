"""Three nodes on three PostgreSQL members under Patroni, through a kill and two partitions.

It needs root. It moves into a network namespace of its own, which holds etcd, the nodes and the
writers, and routes between three more: one for each member.
"""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from load import Load
from places import BIN
from postgres import AS_OWNER, kill_server, owned_folder, program
from wire import Daemon, wait_until

ETCD = "10.77.0.1:2379"
TIMING = {"ttl": 20, "loop_wait": 2, "retry_timeout": 5}
ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def shell(script, *inside):
    subprocess.run([*inside, "sh", "-ec", script], env=ENV, check=True)


def spawn(cleanup, log, *command):
    with log.open("a") as file:
        process = subprocess.Popen(command, env=ENV, cwd=log.parent, stdout=file, stderr=file)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process


class Member:
    def __init__(self, number, folder, cleanup):
        self.name, self.host, self.cleanup = f"member{number}", f"10.77.{number}.2", cleanup
        self.data, self.log = folder / self.name, folder / f"{self.name}.log"
        holder = spawn(cleanup, self.log, "unshare", "--net", "sleep", "3600").pid
        wait_until(
            lambda: os.readlink(f"/proc/{holder}/ns/net") != os.readlink("/proc/self/ns/net")
        )
        self.inside = ["nsenter", "--net", f"--target={holder}"]
        shell(f"""ip link add {self.name} type veth peer name eth0 netns {holder}
                  ip address add 10.77.{number}.1/24 dev {self.name}; ip link set {self.name} up""")
        shell(
            f"""ip link set lo up; ip address add {self.host}/24 dev eth0; ip link set eth0 up
                ip route add default via 10.77.{number}.1""",
            *self.inside,
        )
        self.config = folder / f"{self.name}.yml"
        self.config.write_text(json.dumps(self.settings()))
        cleanup.callback(self.kill)

    def settings(self):
        shared = TIMING | {"synchronous_mode": True, "synchronous_mode_strict": True}
        shared["postgresql"] = {"use_pg_rewind": True, "parameters": {"wal_keep_size": "1GB"}}
        users = {"superuser": {"username": "postgres"}, "replication": {"username": "postgres"}}
        return {
            "scope": "calibrant",
            "name": self.name,
            "etcd3": {"host": ETCD},
            "restapi": {"listen": f"{self.host}:8008", "connect_address": f"{self.host}:8008"},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": shared, "initdb": ["no-locale", "data-checksums"]},
            "postgresql": {
                "listen": f"{self.host}:5432",
                "connect_address": f"{self.host}:5432",
                "data_dir": str(self.data),
                "bin_dir": str(program("postgres").parent),
                "pgpass": f"{self.data}.pgpass",
                "authentication": users,
                "pg_hba": [
                    f"host {name} all 10.77.0.0/16 trust" for name in ("all", "replication")
                ],
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": ""},
            },
        }

    def start(self):
        owner = ["setpriv", f"--reuid={AS_OWNER['user']}", f"--regid={AS_OWNER['group']}"]
        command = [*self.inside, *owner, "--clear-groups", "patroni", self.config]
        self.patroni = spawn(self.cleanup, self.log, *command)

    def kill(self):
        self.patroni.kill()
        self.patroni.wait()
        with contextlib.suppress(OSError):
            pid = int((self.data / "postmaster.pid").read_text().split()[0])
            if Path(f"/proc/{pid}/cwd").resolve() == self.data:
                kill_server(pid)

    def cut_off(self, but_for=""):
        """Drops all packets, or all but those that match."""
        spared = f"{but_for} accept;" if but_for else ""
        rules = f"type filter hook input priority 0; policy drop; iif lo accept; {spared}"
        shell(f"nft 'add table ip cut; add chain ip cut in {{ {rules} }}'", *self.inside)

    def rejoin(self):
        shell("nft delete table ip cut", *self.inside)

    def is_a(self, role):
        with (
            contextlib.suppress(OSError),
            DIRECT.open(f"http://{self.host}:8008/{role}", timeout=1),
        ):
            return True
        return False


def settled_primary(members):
    """Once there is one primary, one synchronous standby and one more."""

    def roles():
        time.sleep(0.5)
        found = [[m for m in members if m.is_a(role)] for role in ("primary", "sync", "async")]
        return all(len(each) == 1 for each in found) and found[0][0]

    return wait_until(roles, timeout_s=300)


def main(cleanup):
    folder = owned_folder()
    cleanup.callback(shutil.rmtree, folder)
    shell("ip link set lo up; ip address add 10.77.0.1/32 dev lo")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    urls = [f"--{kind}-client-urls=http://{ETCD}" for kind in ("listen", "advertise")]
    spawn(cleanup, folder / "etcd.log", "etcd", f"--data-dir={folder}/etcd", *urls)
    members = [Member(number, folder, cleanup) for number in (1, 2, 3)]
    for member in members:
        member.start()
    settled_primary(members)

    url = f"postgresql://postgres@{','.join(member.host for member in members)}/postgres"
    daemons = [Daemon(BIN / "calibrantd", db) for db in (url, url, url, folder / "single.db")]
    for daemon in daemons:
        cleanup.callback(daemon.start(stderr=subprocess.DEVNULL).stop)
    faults = {
        "SIGKILL of the primary and its Patroni": (Member.kill, Member.start),
        "The primary is cut off from everything": (Member.cut_off, Member.rejoin),
        "The primary is cut off, but the nodes still reach it": (
            lambda member: member.cut_off(f"ip saddr {member.host[:-1]}1 tcp dport 5432"),
            Member.rejoin,
        ),
    }
    print(f"Patroni with {TIMING}\n\n| Fault | Longest pause in writes |\n|---|---|")
    with Load(daemons[:3]) as load:
        for name, (cause, heal) in faults.items():
            primary = settled_primary(members)
            load.await_progress()
            first = len(load.times) - 1
            cause(primary)
            others = [member for member in members if member is not primary]
            wait_until(lambda others=others: any(m.is_a("primary") for m in others), timeout_s=120)
            load.await_progress(120)
            pause = max(b - a for a, b in itertools.pairwise(sorted(load.times[first:])))
            print(f"| {name} | {pause:.0f} s |")
            heal(primary)
        settled_primary(members)
    load.assert_equal_to_unbroken(daemons[3])
    print(f"\n{sum(load.acknowledged)} batches: every byte equals an unbroken daemon's")


if sys.argv[1:] != ["inside"]:
    os.execvp("unshare", ["unshare", "--net", sys.executable, "-u", __file__, "inside"])
with contextlib.ExitStack() as stack:
    main(stack)
