"""Rounding one layer to int4 with its Gram matrix in hand, beside llm-compressor's GPTQ loop.

Both factor the matrix, and each side's least processor time counts. The peer is given its scales.
"""

import os
import sys
import time
import timeit

import numpy as np
import quantizers
from goals import Goal
from measure import BUILD, Table

SHAPES = [(576, 576, 64), (1536, 576, 64), (576, 1536, 64), (2048, 2048, 128), (4096, 4096, 128)]
TOKENS, ROUNDS = 4096, 2


def race(rows: int, width: int, group: int) -> list[float]:
    import torch
    from calibrant.apply import Factor, round_weight
    from compressed_tensors.quantization import QuantizationArgs
    from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight

    torch.manual_seed(0)
    weight, x = torch.randn(rows, width), torch.randn(TOKENS, width) * torch.rand(width)
    gram = x.T @ x
    args = QuantizationArgs(num_bits=4, strategy="group", group_size=group, actorder="weight")
    scales = weight.view(1, rows, -1, group).abs().amax(-1) / 7.5
    zeros = torch.zeros_like(scales, dtype=torch.int8)

    def ours() -> object:
        return round_weight("w", weight, f"int4-{group}", factor=Factor(gram, TOKENS))

    def theirs() -> object:
        return quantize_weight(weight[None].clone(), gram[None].clone(), scales, zeros, None, args)

    return [min(timeit.repeat(call, "", time.process_time, ROUNDS, 1)) for call in (ours, theirs)]


if __name__ == "__main__":
    if sys.argv[1:] != ["--beside-peers"]:
        python = quantizers.llm_peers_python()
        os.execv(python, [python, __file__, "--beside-peers"])
    sys.path.append(str(BUILD / "python"))
    table = Table("Rounding a layer of a language model", "million weights a second")
    for rows, width, group in SHAPES:
        rates = rows * width / 1e6 / np.array(race(rows, width, group))
        table.beside(Goal.ROUND, "Python", f"{rows} x {width}, groups of {group}", *rates)
