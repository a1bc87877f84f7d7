"""Calibrates ONNX models and writes them in QDQ form. See docs/onnx.md."""

from calibrant.onnx.graph import read_graph

__all__ = ["read_graph"]
