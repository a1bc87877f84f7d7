"""Calibrates ONNX models and writes them in QDQ form. See docs/onnx.md."""

from calibrant.onnx.comparison import TensorError, compare
from calibrant.onnx.export import quantize
from calibrant.onnx.graph import read_graph
from calibrant.onnx.statistics import calibrate

__all__ = ["TensorError", "calibrate", "compare", "quantize", "read_graph"]
