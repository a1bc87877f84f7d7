"""calibrant, in the form that the peers have."""

from calibrant.onnx import quantize

__all__ = ["quantize"]
