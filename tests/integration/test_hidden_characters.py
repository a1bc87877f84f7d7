"""A name cannot move the cursor of whoever reads an export, or turn its text round."""

import re
import unicodedata

import pytest

HIDDEN = "\x1b\x7f\x85\x9b\u061c\u200b\u200f\u2028\u202e\u2066\ufeff\U000e0041"


@pytest.mark.parametrize(("form", "escape"), [("dot", rb"\\\\x(..)"), ("mlir", rb"\\(..)")])
def test_an_export_escapes_them_and_no_letter(daemon, calibrant, form, escape):
    name, kind, op = (f"{word}{HIDDEN}é層" for word in ("tensor", "kind", "op"))
    node = {"op": kind, "name": op, "inputs": [name], "outputs": ["y"]}
    daemon.rpc("graph", run="r", graph={"tensors": {name: {}, "y": {}}, "ops": [node]})
    daemon.rpc("observe", run="r", ranges={name: [0, 1], "y": [0, 2]})
    text = calibrant(daemon, "solve", "r", "--format", form).stdout
    shown = text.decode().replace("\n", "")
    assert "é層" in shown
    assert not {unicodedata.category(c) for c in shown} & {"Cc", "Cf", "Zl", "Zp"}
    read = re.sub(escape, lambda digits: bytes([int(digits[1], 16)]), text).decode()
    assert all(word in read for word in (name, kind, op))
