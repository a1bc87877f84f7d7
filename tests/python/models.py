"""Small models, and a job that trains them."""

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Residual(nn.Module):
    """Two BatchNorms without a bias on one input, functional ops, dropout and checkpointing."""

    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.right = nn.Sequential(nn.Conv2d(2, 4, 1, bias=False), nn.BatchNorm2d(4))
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.BatchNorm2d(6))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(6, 3))

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.left(x) + self.right(x)), 2)
        x = checkpoint(self.up, x, use_reentrant=False)
        return self.head(x.relu().mean((2, 3)))

    @staticmethod
    def batch(n=4):
        return (torch.randn(n, 2, 6, 6),)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(20, 8), nn.LayerNorm(8)
        self.qkv, self.out = nn.Linear(8, 24), nn.Linear(8, 1)

    def forward(self, tokens, mask, labels=None):
        x = self.embed(tokens) + torch.arange(tokens.shape[1], device=tokens.device)[:, None] / 9
        q, k, v = self.qkv(self.norm(x)).unsqueeze(1).chunk(3, -1)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        return self.out(functional.gelu(x + mixed.squeeze(1)))

    @staticmethod
    def batch(n=4, length=5):
        return torch.randint(20, (n, length)), (torch.arange(length) < length - 1).repeat(n, 1)


def train(model, batch, n_steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(n_steps):
        optimizer.zero_grad()
        (model(*batch()).float() - 1).square().mean().backward()
        optimizer.step()


def feed_of(path, batch):
    inputs = onnxruntime.InferenceSession(path).get_inputs()
    return {value.name: x.numpy() for value, x in zip(inputs, batch, strict=True)}


def snr_db(expected, found):
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - found).sum())


def run_onnx(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {v.name: inputs[v.name].numpy() for v in session.get_inputs()})[0]


class Net(nn.Module):
    """Wide enough for integer kernels to pay."""

    def __init__(self):
        super().__init__()
        self.up, self.down, self.gain = nn.Linear(64, 128), nn.Linear(128, 64), 1.0

    def forward(self, x):
        return self.down(self.up(x * self.gain).relu())

    @staticmethod
    def batch(n=32):
        return (torch.randn(n, 64),)

    def snr_db(self, path):
        (x,) = self.batch(256)
        return snr_db(self(x).detach().numpy(), run_onnx(path, x=x))
