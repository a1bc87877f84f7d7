"""Reads and writes exported runs."""

import struct

import msgpack
import xxhash

MAGIC = b"calibrant run 2\n"
END, HEAD, CATALOG, PART, GRAPH = 0, 2, 3, 4, 5


def read_records(file):
    """As docs/storage.md describes the file: [kind, index, value] for each record."""
    assert file.startswith(MAGIC)
    at, records = len(MAGIC), []
    while at < len(file):
        kind, index, size, _ = struct.unpack_from("<4Q", file, at)
        at += 32 + size
        if kind != END:
            records.append([kind, index, msgpack.unpackb(file[at - size : at])])
    return records


def write_records(records):
    file = MAGIC
    for kind, index, value in [*records, (END, len(records), None)]:
        data = b"" if kind == END else msgpack.packb(value)
        checksum = xxhash.xxh3_64_intdigest(data, xxhash.xxh3_64_intdigest(b"", index << 8 | kind))
        file += struct.pack("<4Q", kind, index, len(data), checksum) + data
    return file


def pieces_of(records):
    return [piece for attempt in records[0][2]["attempts"] for piece in attempt["pieces"]]


def settle_sizes(records):
    """Python packs some values in other bytes than the daemon does, and the head has the sizes."""
    sizes = {index: len(msgpack.packb(value)) for kind, index, value in records if kind == PART}
    for piece in pieces_of(records):
        piece[4] = sum(sizes[piece[2] + part] for part in range(piece[3]))
