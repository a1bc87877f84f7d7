"""What a job cannot send waits in a file, and counts once."""

import signal
import socket
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from keys import secret, token_lines
from ranks import ALONE, FROM_LAUNCHER, LAUNCHERS, PLAIN, Rank


@pytest.fixture
def nowhere():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def x_of(daemon, run="r"):
    x = daemon.rpc("stats", run=run)["tensors"]["x"]
    return x["max"], x["batches"]


def leave(address, *lines, run="r", ranks=ALONE, **variables):
    """A job that finds no daemon."""
    return Rank(address, run, ranks, TIMEOUT_MS=50, **variables).do(*lines).end(1)


@pytest.mark.parametrize("ranks", [PLAIN, ALONE])
def test_a_later_solve_gets_the_job_that_ended_while_the_daemon_was_away(
    daemon, calibrant, spool, ranks
):
    Rank(daemon.address, ranks=ranks).do("x 0 0 255", "x 1 0 255").end()
    daemon.kill()
    said = leave(daemon.address, "x 0 0 2.55", "x 1 0 2.55", ranks=ranks)
    (file,) = spool.iterdir()
    assert "2 of 2 observations were not stored" in said
    assert str(file) in said
    assert [stat.S_IMODE(path.stat().st_mode) for path in (spool, file)] == [0o700, 0o600]
    daemon.start()
    assert b"1.000000e-02" in calibrant(daemon, "solve", "r").stdout
    assert list(spool.iterdir()) == []


def test_a_file_counts_once_however_often_it_is_sent(daemon, calibrant, spool):
    job = Rank(daemon.address, ranks=ALONE, TIMEOUT_MS=1500).do("x 0 0 1")
    while job.ask("flush") != "ok":
        pass
    # The daemon gets this batch, and stores it once the job has given up on the answer.
    daemon.process.send_signal(signal.SIGSTOP)
    job.do("x 1 0 2").end(1)
    daemon.process.send_signal(signal.SIGCONT)
    (file,) = spool.iterdir()
    (link := spool.parent / "link").hardlink_to(file)
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            tables = pool.map(lambda _: calibrant(daemon, "sync").stdout, range(3))
        assert b"".join(tables).count(b"sent") == 1
        assert x_of(daemon) == (2, 2)
        file.hardlink_to(link)  # as if the sender had been killed before it deleted the file


def test_the_next_job_sends_it_and_stays_the_current_one(daemon, spool):
    daemon.kill()
    leave(daemon.address, "x 0 0 1")
    daemon.start()
    Rank(daemon.address, ranks=ALONE).do("x 0 0 2").end()
    assert list(spool.iterdir()) == []
    assert (x_of(daemon), len(daemon.rpc("attempts", run="r")["attempts"])) == ((2, 1), 2)


@pytest.mark.parametrize("ranks", [PLAIN, FROM_LAUNCHER])
def test_the_ranks_of_two_starts_find_their_own_attempts_later(daemon, calibrant, ranks):
    daemon.kill()
    for end in 9, 1:
        variables = [LAUNCHERS["pmi"](rank, 0) | {"TIMEOUT_MS": 50} for rank in (0, 1)]
        both = [Rank(daemon.address, "r", ranks, **each).do(f"x 0 0 {end}") for each in variables]
        for each in both:
            each.end(1)
        time.sleep(0.05)  # A process knows its age only to a tick of the clock.
    calibrant(daemon.start(), "sync")
    assert x_of(daemon) == (1, 2)


def leave_ranks(daemon, ranks, line):
    """Both ranks of a launcher that cannot tell its jobs apart."""
    daemon.kill()
    variables = [LAUNCHERS["pmi"](rank, 0) | {"TIMEOUT_MS": 50} for rank in (0, 1)]
    for each in [Rank(daemon.address, "r", ranks, **each).do(line) for each in variables]:
        each.end(1)
    time.sleep(0.05)  # A process knows its age only to a tick of the clock.
    daemon.start()


@pytest.mark.parametrize("ranks", [PLAIN, FROM_LAUNCHER])
@pytest.mark.parametrize("before", [[], ["x 0 0 1", "flush"]])
def test_files_do_not_join_the_next_start_of_their_launch(daemon, ranks, before):
    leave_ranks(daemon, ranks, "x 0 0 255")
    both = [Rank(daemon.address, "r", ranks, **LAUNCHERS["pmi"](rank, 0)) for rank in (0, 1)]
    both[0].do(*before, "check", "x 0 0 1", "flush")
    both[1].do("check", "x 0 0 1", "flush")
    for each in both:
        each.end()
    assert x_of(daemon) == (1, 2 + bool(before))
    _, earlier = daemon.rpc("attempts", run="r")["attempts"]
    assert earlier["batches"] == 2


def test_a_start_that_was_given_and_never_written_to_is_not_shared(daemon):
    first = Rank(daemon.address, TIMEOUT_MS=1500, **LAUNCHERS["pmi"](0, 0))
    while first.ask("check") != "ok":
        pass
    daemon.kill()
    first.do("x 0 0 255").end(1)
    time.sleep(0.05)
    daemon.start()
    Rank(daemon.address, **LAUNCHERS["pmi"](0, 0)).do("check", "x 0 0 1").end()
    assert (x_of(daemon), len(daemon.rpc("attempts", run="r")["attempts"])) == ((1, 1), 2)


def test_a_file_that_is_sent_again_finds_the_same_start(daemon, calibrant, spool):
    leave_ranks(daemon, FROM_LAUNCHER, "x 0 0 1")
    links = {file: spool.parent / file.name for file in spool.iterdir()}
    for file, link in links.items():
        link.hardlink_to(file)
    for file, link in links.items():
        calibrant(daemon, "sync")
        file.hardlink_to(link)  # as if the sender had been killed before it deleted the file
    calibrant(daemon, "sync")
    assert (x_of(daemon), len(daemon.rpc("attempts", run="r")["attempts"])) == ((1, 2), 1)


def test_a_file_that_goes_back_over_a_job_is_kept_apart_from_it(daemon, calibrant):
    Rank(daemon.address).do(*[f"x {step} 0 255" for step in range(12)]).end()
    daemon.stop()
    leave(daemon.address, "x 8 0 1", "x 9 0 1", ranks=PLAIN)
    calibrant(daemon.start(), "sync")
    assert (x_of(daemon), len(daemon.rpc("attempts", run="r")["attempts"])) == ((1, 2), 2)


def test_a_file_keeps_its_graph_though_the_run_has_a_later_one(daemon, calibrant):
    def graph_line(target):
        return f'graph {target} {{"inputs": ["x"]}}'

    Rank(daemon.address).do("x 0 0 1", "x 1 0 1").end()
    job = Rank(daemon.address, TIMEOUT_MS=1500)
    while job.ask(graph_line("onnxruntime")) != "ok":
        pass
    daemon.stop()
    job.do("x 0 0 2", "x 1 0 2").end(1)
    daemon.start().rpc("graph", run="r", graph=False, target="int8", revision=2**62)
    daemon.rpc("observe", run="r", attempt="later", step=0, ranges={"x": [0, 3]})
    calibrant(daemon, "sync")
    later, own, _ = daemon.rpc("attempts", run="r")["attempts"]
    assert (later["target"], own["target"]) == ("int8", "onnxruntime")


@pytest.mark.parametrize("ranks", [PLAIN, ALONE, FROM_LAUNCHER])
def test_a_refused_file_waits_until_the_daemon_takes_it(new_daemon, calibrant, spool, ranks):
    daemon = new_daemon("--max-runs", "1").start()
    daemon.rpc("observe", run="other", ranges={"x": [0, 1]})
    daemon.stop()
    launch = [LAUNCHERS["slurm"](r, 0) for r in (0, 1)] if ranks == FROM_LAUNCHER else [{}]
    for variables in launch:
        leave(daemon.address, "x 0 0 1", "w 0 0 1", "x 1 0 2", ranks=ranks, **variables)
    daemon.start()
    calibrant(daemon, "solve", "other")
    for command in ["solve", "r"], ["sync"]:
        with pytest.raises(subprocess.CalledProcessError) as raised:
            calibrant(daemon, *command, text=True)
        assert "--max-runs" in raised.value.stderr
    assert raised.value.stdout.splitlines()[1].split()[:2] == ["r", "3"]
    daemon.rpc("delete", run="other")
    calibrant(daemon, "solve", "r")
    assert (x_of(daemon), list(spool.iterdir())) == ((2, 2 * len(launch)), [])


def test_the_stored_part_of_a_refused_file_counts_once(daemon, calibrant, spool):
    job = Rank(daemon.address, TIMEOUT_MS=1500).do("x 0 0 1")
    while job.ask("flush") != "ok":
        pass
    daemon.rpc("observe", run="r", step=0, ranges={"w": [0, 1]})  # and not as a weight
    daemon.stop()
    job.do("x 1 0 2", "w 2 0 1").end(1)
    daemon.start()
    for _ in range(2):
        with pytest.raises(subprocess.CalledProcessError) as raised:
            calibrant(daemon, "sync", text=True)
        assert "keeps what was refused" in raised.value.stderr
        assert (x_of(daemon), len(list(spool.iterdir()))) == ((2, 2), 1)


def test_a_query_tells_of_a_file_of_its_run_for_another_address(daemon, calibrant, nowhere):
    for run in "r", "other":
        Rank(daemon.address, run).do("x 0 0 255").end()
    leave(nowhere, "x 0 0 1")
    assert nowhere in calibrant(daemon, "solve", "r", text=True).stderr
    assert not calibrant(daemon, "solve", "other").stderr


def test_a_file_that_others_could_have_written_is_not_sent(daemon, calibrant, spool):
    daemon.kill()
    leave(daemon.address, "x 0 0 1")
    (file,) = spool.iterdir()
    file.chmod(0o666)
    with pytest.raises(subprocess.CalledProcessError) as raised:
        calibrant(daemon.start(), "sync", text=True)
    assert "others may write" in raised.value.stderr
    file.chmod(0o644)
    calibrant(daemon, "sync")
    assert x_of(daemon) == (1, 1)


def test_a_file_goes_to_another_daemon_only_if_the_user_says_so(
    new_daemon, daemon, calibrant, nowhere
):
    leave(nowhere, "x 0 0 1", run="astray")
    job = Rank(daemon.address, ranks=ALONE, TIMEOUT_MS=1500).do("w 0 0 1")
    while job.ask("flush") != "ok":
        pass
    daemon.kill()
    job.do("x 1 0 2").end(1)
    other = new_daemon().start()

    def runs():
        return sorted(calibrant(other, "runs", text=True).stdout.splitlines()[1:])

    assert runs() == []
    assert b"left for its own daemon" in calibrant(other, "sync").stdout
    assert [row.split()[0] for row in runs()] == ["astray"]
    calibrant(other, "sync", "r")
    assert x_of(other) == (2, 1)
    assert other.rpc("stats", run="r")["tensors"]["w"]["count"] == 10


def test_a_run_is_not_read_while_a_file_of_it_cannot_be_sent(daemon, calibrant, spool):
    for run in "r", "other":
        Rank(daemon.address, run).do("x 0 0 255").end()
    daemon.kill()
    leave(daemon.address, "x 0 0 1")
    daemon.start()
    (file,) = spool.iterdir()
    whole = file.read_bytes()
    for damaged in b"", whole[:10], whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]):
        file.write_bytes(damaged)
        for command in ["solve", "r"], ["sync"]:
            with pytest.raises(subprocess.CalledProcessError) as raised:
                calibrant(daemon, *command, text=True)
            assert str(file) in raised.value.stderr
            assert "damaged" in raised.value.stderr
    calibrant(daemon, "solve", "other")


def test_a_refused_token_is_told_at_once_and_loses_nothing(new_daemon, tmp_path):
    (tmp_path / "tokens").write_text(token_lines())
    daemon = new_daemon("--tokens", tmp_path / "tokens").start()
    job = Rank(daemon.address, CALIBRANT_TOKEN=secret("team"))
    assert "team/" in job.ask("check")
    assert "calibrant sync" in job.do("x 0 0 1").end(1)
    Rank(daemon.address, "other", CALIBRANT_TOKEN=secret("writer")).do("check").end()
    daemon.token = secret("reader")
    assert x_of(daemon) == (1, 1)


def test_a_job_that_only_observes_hears_of_an_absent_daemon(nowhere):
    job = Rank(nowhere, TIMEOUT_MS=50).do("x 0 0 1")
    assert 'run "r" is not being stored for now: cannot reach' in job.process.stderr.readline()
    job.end(1)


def test_a_job_says_so_if_there_is_no_place_for_the_file(nowhere, tmp_path):
    (tmp_path / "file").touch()
    said = leave(nowhere, "x 0 0 1", CALIBRANT_SPOOL=tmp_path / "file" / "spool")
    assert "they are lost" in said
    assert "Not a directory" in said
