"""Checks a solution against its target's rules, as the runtimes' documents give them.

It shares nothing with the solver, and reads a solution only as docs/solver.md describes it.
"""

import math

import numpy as np
import pytest

MOVES = {"Reshape", "Transpose", "MaxPool", "Flatten"}
LITERT_TIES = MOVES | {"Concat", "Min", "Max", "Equal"}
LITERT_FIXED = {"Sigmoid": (1 / 256, -128), "Softmax": (1 / 256, -128), "Tanh": (1 / 128, 0)}
TARGETS = {
    "int8": {
        "storage": {"i8", "i16"},
        "ties": LITERT_TIES,
        "fixed": LITERT_FIXED,
        "one_width": True,
    },
    "int16x8": {"storage": {"i16"}, "ties": LITERT_TIES, "fixed": LITERT_FIXED},
    "fixed-point": {
        "storage": {"i8", "i16"},
        "ties": LITERT_TIES,
        "fixed": dict.fromkeys(LITERT_FIXED, (1 / 128, 0)),
        "symmetric": True,
    },
    "onnxruntime": {
        "storage": {"u8"},
        "ties": MOVES,
        "float_results": {"Gemm", "MatMul", "ConvTranspose"},
    },
    "tensorrt": {
        "storage": {"i8"},
        "symmetric": True,
        "float_bias": True,
        "float_results": {"Conv", "Gemm", "MatMul", "ConvTranspose"},
    },
}
TARGETS["xnnpack"] = {
    "storage": {"i8"},
    "ties": {"MaxPool", "Concat"},
    "float_results": {"Gemm", "MatMul"},
    "dynamic": {"Gemm", "MatMul"},
}
TARGETS["openvino"] = TARGETS["onnxruntime"]
CHANNELS = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1, "Gemm": 1}


def reach(entry):
    return [(code - entry["zero_points"][0]) * entry["scales"][0] for code in entry["bounds"]]


class Checker:
    def __init__(self, graph, solution):
        self.graph, self.tensors = graph, solution["tensors"]
        self.name = solution["target"]
        self.target = TARGETS[self.name]
        self.uses = {(use["output"], use["input"]): use for use in solution["uses"]}
        self.in_float = {op["output"] for op in solution["float_ops"]}
        self.forced = {o["match"]: o["type"] for o in graph["overrides"] if "match" in o}
        self.values = {
            name: np.reshape(tensor["values"], tensor["shape"])
            for name, tensor in graph["tensors"].items()
            if "values" in tensor
        }
        for op in graph["ops"]:
            if op["op"] == "Transpose" and op["inputs"][0] in self.values:
                self.values[op["outputs"][0]] = self.values[op["inputs"][0]].T

    def operand(self, op, i):
        return self.uses.get((op["outputs"][0], i), self.tensors[op["inputs"][i]])

    def needed_range(self, name):
        """What a Relu or Clip cuts off its only operand need not be held."""
        readers = [op for op in self.graph["ops"] if name in op["inputs"]]
        cut = len(readers) == 1 and readers[0]["op"] in ("Relu", "Clip")
        if cut and name not in self.graph["outputs"]:
            return self.needed_range(readers[0]["outputs"][0])
        return self.graph["tensors"][name]["range"]

    def check_activation(self, name, entry):
        assert entry["storage"] in self.target["storage"]
        step, zero = entry["scales"][0], entry["zero_points"][0]
        assert zero == 0 or not (self.target.get("symmetric") or entry["storage"] == "i16")
        low, high = self.needed_range(name)
        least, most = reach(entry)
        assert least - step * 1.001 <= low and high <= most + step * 1.001
        if name in self.graph["outputs"] and low < high:
            values = np.linspace(low, high, 4001)
            noise = np.mean((np.clip(np.rint(values / step) * step, least, most) - values) ** 2)
            assert noise <= np.mean(values**2) / 10**1.45

    def check_entry(self, name, entry):
        assert all(0 < np.float32(s) < math.inf for s in entry["scales"])
        assert all(entry["bounds"][0] <= z <= entry["bounds"][1] for z in entry["zero_points"])
        if self.name == "fixed-point":
            assert all(math.frexp(s)[0] == 0.5 for s in entry["scales"])
        # An override may rightly clip, or widen, whatever is tied to it.
        if name not in self.values and set(self.forced.values()) <= {"float"}:
            self.check_activation(name, entry)

    def check_product(self, op):
        x, w = self.operand(op, 0), self.operand(op, 1)
        axis = CHANNELS[op["op"]] - op["attrs"].get("transB", 0)
        assert (w["axis"], w["bounds"], w["zero_points"]) == (axis, [-127, 127], [0, 0, 0])
        rows = np.moveaxis(self.values[op["inputs"][1]], axis, 0).reshape(3, -1)
        stored = np.abs(np.rint(rows / np.array(w["scales"])[:, None]))
        assert stored.max() <= 127
        is_dynamic = op["op"] in self.target.get("dynamic", ())
        if len(op["inputs"]) == 3 and not (self.target.get("float_bias") or is_dynamic):
            b = self.operand(op, 2)
            assert b["scales"] == pytest.approx([x["scales"][0] * s for s in w["scales"]], 1e-6, 0)
            bias = np.abs(np.rint(self.values[op["inputs"][2]] / b["scales"]))
            sums = 255 * stored.sum(axis=1) if x["storage"] != "i16" else 0
            assert b["storage"] == "i32" and (bias + sums < 2**31).all()
            wide = x["storage"] == "i16" and self.name in ("int8", "int16x8")
            assert b.get("container_bits") == (64 if wide else None)

    def check_op(self, op):
        kind, result = op["op"], self.tensors[op["outputs"][0]]
        assert kind not in ("Frob", "LayerNormalization")
        types = [self.operand(op, i)["type"] for i in range(min(2, len(op["inputs"])))]
        if kind != "Equal" and kind not in self.target.get("float_results", ()):
            types.append(result["type"])
        assert None not in types
        if self.target.get("one_width"):
            n_data = 1 if kind in CHANNELS else len(op["inputs"])
            ports = [self.operand(op, i) for i in range(n_data)] + [result] * (kind != "Equal")
            assert len({entry["storage"] for entry in ports}) == 1
        if kind in self.target.get("ties", ()):
            assert len(set(types)) == 1
        if kind in self.target.get("fixed", ()):
            fixed = (2**-15, 0) if result["storage"] == "i16" else self.target["fixed"][kind]
            assert (result["scales"][0], result["zero_points"][0]) == fixed
        if kind in CHANNELS:
            self.check_product(op)

    def check_override(self, name, forced):
        entry = self.tensors[name]
        if forced == "float":
            assert entry["type"] is None
            assert all(use["tensor"] != name for use in self.uses.values())
        elif "any" in forced:
            assert entry["storage"] == "i16"
        else:
            assert (entry["storage"], entry["scales"]) == ("i8", [float(forced.split()[1][:-1])])

    def check(self):
        for name, entry in [*self.tensors.items(), *((u["tensor"], u) for u in self.uses.values())]:
            if entry["type"]:
                self.check_entry(name, entry)
        for use in self.uses.values():
            assert use["type"] != self.tensors[use["tensor"]]["type"]
            assert use["output"] not in self.in_float or use["tensor"] in self.values
        for op in self.graph["ops"]:
            if op["outputs"][0] not in self.in_float and op["outputs"][0] not in self.values:
                self.check_op(op)
        for name, forced in self.forced.items():
            self.check_override(name, forced)
