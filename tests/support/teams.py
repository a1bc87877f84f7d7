"""Two teams and their admin, and the heavy things that a team does."""

import struct

from keys import secret, token_lines

TEAMS = {"vision": ("read,write", ""), "speech": ("read,write", ""), "root": ("admin", "")}
CHUNK_BYTES = 4 << 20


def with_teams(daemon, folder, **more):
    """Gives a daemon that is not started yet their tokens. It shows the admin's by default."""
    (folder / "tokens").write_text(token_lines(TEAMS | more))
    daemon.command += ["--tokens", folder / "tokens"]
    daemon.token = secret("root")
    return daemon


def histogram(n_bins=500):
    """It takes two bytes a bin in a message, and eight in memory."""
    counts = range(300, 300 + n_bins)
    low, high = struct.unpack("<2f", struct.pack("<2I", 3000 << 18, 2999 + n_bins << 18))
    bins = {"first": 3000, "counts": b"\x02" + struct.pack(f"<{n_bins}H", *counts)}
    return {"min": low, "max": high, "count": sum(counts), "histogram": {"positive": bins}}


def histograms(ids):
    return dict.fromkeys((f"layer{i}.out" for i in ids), histogram())


def fill(client, run, n_tensors, **keys):
    """Stores about a kilobyte for each tensor, in batches of the library's size."""
    for first in range(0, n_tensors, 800):
        ids = range(first, min(first + 800, n_tensors))
        client.rpc("observe", run=run, summaries=histograms(ids), **keys)


def export(client, run):
    chunks = [client.rpc("export", run=run)]
    while (offset := len(chunks) * CHUNK_BYTES) < chunks[0]["size"]:
        chunks.append(client.rpc("export", run=run, offset=offset))
    return b"".join(chunk["data"] for chunk in chunks)


def begin_import(client, run, file):
    """Sends all of the file, and leaves the last answer unread."""
    offsets = range(0, len(file), CHUNK_BYTES)
    for at in offsets:
        if at:
            client.result()
        data = file[at : at + CHUNK_BYTES]
        client.send("import", run=run, offset=at, data=data, more=at != offsets[-1])
