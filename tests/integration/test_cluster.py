"""Several nodes on one PostgreSQL."""

import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from job import Job, everything
from load import Load, batch
from postgres import Postgres, program
from wire import RpcError, wait_until

pytestmark = pytest.mark.own_store


@pytest.fixture
def new_nodes(new_daemon):
    def make(url, n, *flags):
        nodes = [new_daemon(*flags, database=url) for _ in range(n)]
        with ThreadPoolExecutor(n) as pool:
            return list(pool.map(lambda node: node.start(), nodes))

    return make


@pytest.fixture
def nodes(new_nodes, postgres):
    return new_nodes(postgres.new_url(), 3)


def listed(nodes):
    return SimpleNamespace(address=", ".join(node.address for node in nodes))


def observe(node, *batches):
    with node.connect() as client:
        return client.pipeline("observe", batches)


def freeze(node):
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)


def test_kills_of_any_node_and_of_the_database_change_no_byte(
    nodes, postgres, new_daemon, build_dir
):
    rng = random.Random(3)
    victims = [*nodes * 3, postgres, postgres]
    rng.shuffle(victims)
    with Load(nodes) as load, Job(build_dir, listed(nodes).address, 2, "ranks") as job:
        for victim in victims:
            load.await_progress()
            job.advance(300, 300)
            victim.kill()
            if victim is not postgres:
                load.await_progress()
            victim.start()
    reference = new_daemon().start()
    load.assert_equal_to_unbroken(reference)
    with Job(build_dir, reference.address, 2, "ranks") as job:
        job.advance(*[300 * len(victims)] * 2)
    assert everything(nodes[0], "ranks") == everything(reference, "ranks")


def test_a_batch_that_races_to_all_nodes_counts_once_and_is_seen_at_once(nodes):
    with ThreadPoolExecutor(3) as pool:
        for seq in range(1, 21):
            statuses = pool.map(observe, nodes, [batch(0, seq)] * 3)
            assert sorted(status for (status,) in statuses) == ["repeat", "repeat", "stored"]
            assert nodes[seq % 3].rpc("stats", run="job")["tensors"]["t0"]["batches"] == seq


def test_groups_that_share_runs_in_any_order_neither_deadlock_nor_pass_the_limit(
    new_nodes, postgres
):
    def send(node, seed):
        runs = random.Random(seed).sample(range(30), 30) * 5
        return observe(node, *({"run": f"r{run}", "ranges": {f"x{seed}": [0, 1]}} for run in runs))

    nodes = new_nodes(postgres.new_url(), 3, "--max-runs", "20")
    with ThreadPoolExecutor(9) as pool:
        statuses = [status for each in pool.map(send, nodes * 3, range(9)) for status in each]
    assert (statuses.count("stored"), statuses.count("denied")) == (20 * 45, 10 * 45)
    assert [(run["tensors"], run["batches"]) for run in nodes[0].rpc("runs")["runs"]] == [
        (9, 45)
    ] * 20
    left = "SELECT count(*) FROM calibrant_records WHERE value = ''"
    assert postgres.sql(left, url=nodes[0].database) == "0"


def test_a_node_without_its_database_says_so_and_recovers(nodes, postgres):
    node = nodes[0]
    assert observe(node, batch(0, 1)) == ["stored"]
    postgres.kill()
    try:
        assert observe(node, batch(0, 2)) == ["unavailable"]
        assert (node.get("/readyz")[0], node.get("/healthz")[0]) == (503, 200)
        wait_until(lambda: node.metric("database_up") == 0)
        for method in "ping", "runs":
            with pytest.raises(RpcError, match="PostgreSQL") as failure:
                node.rpc(method)
            assert failure.value.code == "unavailable"
    finally:
        postgres.start()
    wait_until(lambda: observe(node, batch(0, 2)) == ["stored"])
    wait_until(lambda: node.get("/readyz")[0] == 200 and node.metric("database_up") == 1)
    assert nodes[1].rpc("stats", run="job")["tensors"]["t0"]["batches"] == 2


def test_clients_pass_over_nodes_that_are_dead_frozen_or_cut_off(
    nodes, new_nodes, postgres, build_dir, calibrant
):
    postgres.sql("CREATE ROLE outcast LOGIN SUPERUSER")
    [cut_off] = new_nodes(nodes[0].database.replace("postgres@", "outcast@"), 1)
    postgres.sql(
        "ALTER ROLE outcast NOLOGIN",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'outcast'",
    )
    dead, frozen, sound = nodes
    dead.kill()
    with Job(build_dir, listed([cut_off, dead, frozen]).address, 1) as job:
        job.advance(5)
        wait_until(lambda: sound.rpc("runs")["runs"])
        freeze(frozen)
        try:
            dead.start()
            job.advance(5)
            assert b"job" in calibrant(listed([cut_off, frozen, sound]), "runs").stdout
            wait_until(lambda: sound.rpc("stats", run="job")["steps"] == [0, 9], timeout_s=30)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
    assert sound.rpc("stats", run="job")["tensors"]["activation"]["batches"] == 10


def test_a_node_that_freezes_with_a_lock_holds_the_run_up_only_for_a_while(new_nodes, postgres):
    url = postgres.new_url()
    [frozen], [sound] = new_nodes(url, 1, "--db-timeout", "2s"), new_nodes(url, 1)
    observe(frozen, batch(0, 1))
    command = [program("psql"), "-XAtq", url]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with holder, frozen.connect() as client:
        lock = "BEGIN; SELECT kind FROM calibrant_records WHERE kind = 2 FOR UPDATE;"
        print(lock, file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "2\n"
        client.send("observe", **batch(0, 2))
        wait_until(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        freeze(frozen)
        try:
            holder.communicate()
            assert observe(sound, batch(0, 2)) == ["stored"]
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        with pytest.raises(RpcError, match="not acknowledged"):
            client.result()
    assert sound.rpc("stats", run="job")["tensors"]["t0"]["batches"] == 2


def test_a_name_may_stand_for_several_nodes(nodes, calibrant, tmp_path):
    """nss_wrapper gives the command a hosts file of its own."""
    port = nodes[0].address.split(":")[1]
    observe(nodes[0], batch(0, 1))
    (tmp_path / "hosts").write_text("".join(f"127.0.1.{n} nodes.test\n" for n in (1, 2, 3)))
    env = os.environ | {
        "LD_PRELOAD": "libnss_wrapper.so",
        "NSS_WRAPPER_HOSTS": str(tmp_path / "hosts"),
        "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
        "TSAN_OPTIONS": "report_mutex_bugs=0",  # nss_wrapper unlocks what it has not locked
    }
    for number, node in enumerate(nodes, 1):
        node.stop()
        node.address = f"127.0.1.{number}:{port}"
        node.start()
        listing = calibrant(SimpleNamespace(address=f"nodes.test:{port}"), "runs", env=env)
        assert b"job" in listing.stdout
        node.stop()


def test_a_run_moves_from_sqlite_to_postgresql_and_back(daemon, nodes, build_dir, calibrant):
    with Job(build_dir, daemon.address, 2) as job:
        job.advance(300, 300)
    cluster = listed(nodes)
    calibrant(cluster, "import", "job", "-", input=calibrant(daemon, "export", "job", "-").stdout)
    calibrant(daemon, "import", "back", "-", input=calibrant(cluster, "export", "job", "-").stdout)
    assert everything(nodes[2]) == everything(daemon) == everything(daemon, "back")
    with pytest.raises(RpcError, match="pg_dump"):
        nodes[0].rpc("backup")


def test_a_changed_bit_is_reported(nodes, postgres):
    observe(nodes[0], batch(0, 1))
    flip = "UPDATE calibrant_records SET value = set_bit(value, 99, 1 - get_bit(value, 99))"
    postgres.sql(f"{flip} WHERE kind = 4", url=nodes[0].database)
    with pytest.raises(RpcError, match="is damaged"):
        nodes[1].rpc("stats", run="job")


def refusal(*command, **env):
    ended = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | env, timeout=30
    )
    assert ended.returncode in (1, 2)
    return ended.stdout + ended.stderr


def test_a_newer_schema_and_a_database_that_does_not_sync_are_refused(nodes, postgres, new_daemon):
    command = [*nodes[0].command, "--listen", "127.0.0.1:0"]
    postgres.configure("fsync", "off")
    try:
        assert "fsync off" in refusal(*command)
        vouched = new_daemon("--db-is-durable", database=nodes[0].database).start()
        assert observe(vouched, batch(0, 1)) == ["stored"] and vouched.rpc("runs")["runs"]
    finally:
        postgres.configure("fsync", "on")
    postgres.sql("INSERT INTO calibrant_schema VALUES (3)", url=nodes[0].database)
    assert "from a newer release" in refusal(*command)


def test_a_password_reaches_no_log_and_no_process_listing(new_daemon, postgres, tmp_path):
    rules = postgres.data / "pg_hba.conf"
    rules.write_text("local all keeper scram-sha-256\n" + rules.read_text())
    postgres.sql("CREATE ROLE keeper LOGIN SUPERUSER PASSWORD 'sesame'", "SELECT pg_reload_conf()")
    url = postgres.new_url().replace("postgres@", "keeper:sesame@")
    with (tmp_path / "log").open("w") as log:
        node = new_daemon(database=url).start(stderr=log)
    assert observe(node, batch(0, 1)) == ["stored"]
    assert b"sesame" not in Path(f"/proc/{node.process.pid}/cmdline").read_bytes()
    assert "sesame" not in (tmp_path / "log").read_text()
    start = [node.command[0], "--listen", "127.0.0.1:0", "--http", "off"]
    wrong = url.replace("sesame", "sesame2")
    assert "authentication failed" in refusal(*start, CALIBRANT_DB=wrong)
    typos = [url.replace("sesame", typed) for typed in ("sesame%", "a@sesame", "a/sesame")]
    typos += [wrong, url.replace("postgresql", "pgsql"), f"host={postgres.folder} password=sesame"]
    for arguments in *(["--db", typo] for typo in typos), [url], [f"--bd={url}"]:
        assert "sesame" not in refusal(*start, *arguments)


@pytest.mark.parametrize(
    "typo",
    [
        "postgresql:/keeper:sesame@127.0.0.1/db",
        "postgresql:127.0.0.1",
        "keeper:sesame@127.0.0.1",
        "postgresql://127.0.0.1:sesame/db",
        "postgresql://127.0.0.1/db&password=sesame",
        "postgresql://127.0.0.1?password=sesame@127.0.0.1",
        "Server=127.0.0.1;Password=sesame",
        "host=127.0.0.1 dbname=db",
    ],
)
def test_a_mistyped_url_is_neither_quoted_nor_taken_for_a_file(
    new_daemon, typo, tmp_path, monkeypatch
):
    program = new_daemon(database=typo).command[0]
    monkeypatch.chdir(tmp_path)
    message = refusal(program, "--listen", "127.0.0.1:0", "--http", "off", "--db", typo)
    assert "postgresql://" in message and "sesame" not in message


@pytest.fixture
def pair():
    """A primary whose commits wait for its standby."""
    with Postgres() as primary, Postgres(primary) as standby:
        primary.configure("synchronous_standby_names", "*")
        yield primary, standby


WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query = 'COMMIT'"

# A node's periodic probe that met the outage first would hold its next commit back.
LET_PROBES_PASS = """
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN SET LOCAL synchronous_commit = local; RETURN NEW; END';
    CREATE TRIGGER pass BEFORE INSERT ON calibrant_records
        FOR EACH ROW WHEN (NEW.kind = -1) EXECUTE FUNCTION pass()
"""


def test_nothing_is_acknowledged_that_the_standby_lacks(pair, new_nodes):
    primary, standby = pair
    url = f"postgresql://postgres@/postgres?host={primary.folder},{standby.folder}&port=5432"
    [patient], [hasty] = new_nodes(url, 1), new_nodes(url, 1, "--db-timeout", "500ms")
    primary.sql(LET_PROBES_PASS)
    assert observe(patient, batch(0, 1)) == ["stored"]
    assert observe(hasty, batch(0, 1)) == ["repeat"]
    standby.kill()

    # A COMMIT whose wait is cancelled passes with a warning, and its batch is then visible.
    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(observe, patient, batch(0, 2))
        wait_until(lambda: primary.sql(f"SELECT pg_cancel_backend(pid) {WAITING}"))
        assert statuses.result() == ["unavailable"]
    # Its resend finds nothing new to store, and must wait for the standby all the same.
    assert observe(hasty, batch(0, 2)) == ["unavailable"]
    assert primary.sql(f"SELECT count(*) {WAITING}") == "1"

    primary.kill()
    standby.start().sql("SET synchronous_commit = local", "SELECT pg_promote()")
    wait_until(lambda: observe(hasty, batch(0, 2)) == ["stored"])
    assert hasty.rpc("stats", run="job")["tensors"]["t0"]["batches"] == 2


def test_commits_do_not_pile_up_while_the_standby_is_away(pair, new_nodes):
    primary, standby = pair
    [node] = new_nodes(primary.url(), 1, "--db-timeout", "200ms")
    batches = [{"run": f"r{i}", "ranges": {"x": [0, 1]}} for i in range(5)]
    wait_until(lambda: observe(node, *batches) == ["stored"] * len(batches))
    standby.kill()
    for each in batches:
        assert observe(node, each) == ["unavailable"]
    assert int(primary.sql(f"SELECT count(*) {WAITING}")) <= 1
    standby.start()
    wait_until(lambda: observe(node, *batches) == ["stored"] * len(batches))


def test_a_deposed_primary_answers_no_query(pair, new_nodes):
    primary, standby = pair
    [stale] = new_nodes(primary.url(), 1, "--db-timeout", "500ms")
    assert observe(stale, batch(0, 1)) == ["stored"]
    assert stale.rpc("stats", run="job")["steps"] == [1, 1]
    wait_until(lambda: stale.metric("database_replicated") == 1)
    standby.sql("SELECT pg_promote()")
    [current] = new_nodes(standby.url(), 1)
    assert observe(current, batch(0, 2)) == ["stored"]
    with pytest.raises(RpcError, match="waiting for a standby"):
        stale.rpc("stats", run="job")
