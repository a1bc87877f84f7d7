"""Many connections that write at once, beside one that asks."""

import multiprocessing
import random
import resource
import select
import time

import msgpack
from wire import Connection, wait_until

TENSORS = 100
RANKS = 100  # connections to a run


def ask(address, seconds, pipe):
    """Sends down the pipe how long each query took. It has a process, so no writer delays it."""
    times, end = [], time.monotonic() + seconds
    with Connection(address) as client:
        while time.monotonic() < end or not times:
            start = time.monotonic()
            client.rpc("stats", run="run0")
            times.append(time.monotonic() - start)
            time.sleep(0.005)
    pipe.send(times)


class Writer:
    """Has one batch under way at all times."""

    def __init__(self, daemon, number, rng):
        self.client = daemon.connect()
        self.client.unpacker = msgpack.Unpacker(read_size=256)
        self.run, self.id, self.seq = f"run{number // RANKS}", f"w{number}", 0
        ranges = {f"layer{i}.out": [-rng.random(), rng.random()] for i in range(TENSORS)}
        self.tail = msgpack.packb("ranges") + msgpack.packb(ranges)

    def send(self):
        self.seq += 1
        params = {"run": self.run, "writer": self.id, "seq": self.seq, "step": self.seq, "": 0}
        self.client.socket.sendall(self.client.pack("observe", params)[:-2] + self.tail)

    def take_answer(self):
        self.client.unpacker.feed(self.client.socket.recv(256))
        assert self.client.result() == {"status": "stored"}


def write_at_once(daemon, n, seconds):
    """Gives each connection's number of batches and the queries' times, once the counts agree."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rng = random.Random(1)
    writers = {w.client.socket.fileno(): w for w in (Writer(daemon, i, rng) for i in range(n))}
    wait_until(lambda: daemon.metric("connections") == n)
    times, pipe = multiprocessing.Pipe(duplex=False)
    daemon.rpc("observe", run="run0", step=1, ranges={"first": [0, 1]})
    with select.epoll() as ready:
        for fd, writer in writers.items():
            ready.register(fd, select.EPOLLIN)
            writer.send()
        context = multiprocessing.get_context("spawn")
        asker = context.Process(target=ask, args=(daemon.address, seconds, pipe))
        asker.start()
        pipe.close()
        n_active = n
        while n_active:
            events = ready.poll(60)
            assert events, "no batch was acknowledged for a minute"
            is_over = times.poll()
            for fd, _ in events:
                writers[fd].take_answer()
                if is_over:
                    n_active -= 1
                else:
                    writers[fd].send()
    answer = [writer.seq for writer in writers.values()], times.recv()
    asker.join()
    for run in {writer.run for writer in writers.values()}:
        sent = sum(writer.seq for writer in writers.values() if writer.run == run)
        assert daemon.rpc("stats", run=run)["tensors"]["layer0.out"]["batches"] == sent
    for writer in writers.values():
        writer.client.socket.close()
    return answer
