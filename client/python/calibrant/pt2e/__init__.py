"""Quantizes a PyTorch model in PT2E's form, for ExecuTorch and LiteRT. See docs/pt2e.md."""

from calibrant.pt2e.export import Converted, convert, quantize

__all__ = ["Converted", "convert", "quantize"]
