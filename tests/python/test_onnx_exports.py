"""A run serves the same PyTorch model however it is exported afterwards."""

import calibrant.onnx
import numpy as np
import pytest
import torch
from onnx_cases import Quantized


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(1, 8, 3, bias=False)
        self.norm = torch.nn.BatchNorm2d(8)
        self.q, self.k, self.v, self.head = (torch.nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        x = torch.relu(self.norm(self.conv(x))).flatten(2).transpose(1, 2).unsqueeze(1)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            self.q(x), 9 * self.k(x), self.v(x)
        )
        return self.head((x + mixed).mean((1, 2)))


@pytest.mark.filterwarnings("ignore")
def test_names_shapes_and_optimizations_do_not_matter(tmp_path, daemon):
    torch.manual_seed(0)
    net, x = Net().eval(), torch.randn(4, 1, 8, 8)
    plain = torch.onnx.export(net, (x,), optimize=False, verbose=False).model_proto
    calibrant.onnx.calibrate(plain, [x], run="r")
    other = torch.onnx.export(
        net, (x,), input_names=["image"], dynamic_shapes=({0: "batch"},), verbose=False
    ).model_proto
    wanted = Quantized(tmp_path, other, [x], rounding="balanced")(image=x.numpy())
    assert np.allclose(Quantized(tmp_path, other, run="r")(image=x.numpy()), wanted, atol=1e-4)
