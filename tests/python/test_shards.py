"""A shard that comes twice does not stand in for one that is missing."""

import calibrant
import numpy as np
import pytest

WHOLE = np.arange(24, dtype=np.float32).reshape(4, 6)
ROWS = [np.s_[0:2, 0:6], np.s_[2:4, 0:6]]
TILES = [np.s_[0:1, 0:4], np.s_[1:4, 0:4], np.s_[0:4, 4:6], np.s_[4:4, 0:6]]


def summary_of(box):
    summary = calibrant.Summary()
    summary.add(WHOLE[box], whole_shape=WHOLE.shape, offset=[side.start for side in box])
    return summary.to_dict()


def observe(daemon, key, boxes, **source):
    for box in boxes:
        daemon.rpc("observe", run="r", step=0, **{key: {"t": summary_of(box)}}, **source)


@pytest.mark.parametrize("key", ["weights", "summaries"])
def test_shards_must_cover_their_tensor_evenly(daemon, key):
    observe(daemon, key, [ROWS[0], ROWS[0]])
    with daemon.connect() as client:
        assert "a shard is missing" in client.refusal("solve", run="r")
    observe(daemon, key, [ROWS[1], *TILES, ROWS[1]])
    assert daemon.rpc("solve", run="r")["tensors"]["t"]["range"] == [0, 23]


def test_a_declared_rank_may_lag_with_its_shards_of_activations(daemon):
    observe(daemon, "summaries", [ROWS[0]] * 3, attempt="a", rank=0, ranks=2)
    observe(daemon, "summaries", [ROWS[1]], attempt="a", rank=1, ranks=2)
    assert daemon.rpc("solve", run="r")["tensors"]["t"]["range"] == [0, 23]
