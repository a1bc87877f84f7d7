"""Small models for ExecuTorch and LiteRT, with enough work in them for integer kernels to pay."""

import torch
from models import snr_db
from torch import nn
from torch.nn import functional


class Cnn(nn.Module):
    """Five convolutions and a matrix."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32))
        self.stem[1].running_var.uniform_(0.2, 5)
        depthwise = nn.Conv2d(64, 64, 3, padding=1, groups=64)
        self.block = nn.Sequential(
            nn.Conv2d(32, 64, 1), nn.ReLU6(), depthwise, nn.ReLU(), nn.Conv2d(64, 32, 1)
        )
        self.last, self.head = nn.Conv2d(64, 64, 3, bias=False), nn.Linear(64, 10)

    def forward(self, x):
        x = functional.max_pool2d(self.stem(x).relu(), 2)
        x = functional.max_pool2d(x, 3, 1, 1)
        x = torch.cat((x, (x + self.block(x)).relu()), 1)
        return self.head(functional.adaptive_avg_pool2d(self.last(x).relu(), 1).flatten(1))

    @staticmethod
    def batch(n=1):
        return (torch.randn(n, 3, 64, 64),)


class Transformer(nn.Module):
    """Four matrices. A few channels of the first norm are 100 times as large as the others."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 128)
        self.first, self.second = nn.LayerNorm(128), nn.LayerNorm(128, elementwise_affine=False)
        self.qkv, self.out = nn.Linear(128, 384), nn.Linear(128, 128)
        self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)
        self.embed.weight.data /= 8
        self.first.weight.data[:3] *= 100
        self.qkv.weight.data[:, :3] /= 100

    def forward(self, tokens, attention_mask):
        x = self.embed(tokens)
        heads = self.qkv(self.first(x)).unflatten(-1, (12, 32)).transpose(1, 2).chunk(3, 1)
        mixed = functional.scaled_dot_product_attention(*heads, attention_mask[:, None, None] > 0)
        x = x + self.out(mixed.transpose(1, 2).contiguous().view(x.shape))
        return x + self.down(functional.gelu(self.up(self.second(x))))

    @staticmethod
    def batch(n=1):
        return torch.randint(50, (n, 32)), (torch.arange(32) < 28).long().repeat(n, 1)


class Zoo(nn.Module):
    """The rarer layers, and other ops between them. It gives a dict, and takes a flag."""

    def __init__(self):
        super().__init__()
        self.even = nn.Conv2d(16, 32, 2, padding="same")
        self.up, self.grouped = (
            nn.ConvTranspose2d(32, 16, 2, 2),
            nn.ConvTranspose2d(16, 16, 1, groups=2),
        )
        self.convs = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1) for _ in range(3))
        self.line, self.twice = nn.Conv1d(16, 32, 3, dilation=2), nn.Linear(32, 32, bias=False)
        self.matrix, self.offset = (
            nn.Parameter(torch.randn(32, 32) / 6),
            nn.Parameter(torch.randn(16, 1, 1)),
        )
        self.drop = nn.Dropout()

    def forward(self, x, scaled=True):
        x = self.grouped(self.up(functional.hardswish(self.even(x))))
        x = functional.silu(self.convs[0](x))
        y = self.drop(self.convs[1](x))
        x = self.convs[2](
            (y * y.mean((2, 3), True).sigmoid() - self.offset) * (1.5 if scaled else 1)
        )
        x = functional.interpolate(
            functional.avg_pool2d(functional.leaky_relu(x), 4), scale_factor=2
        )
        rows = self.line(functional.pad(x, (1, 1)).flatten(2)).transpose(1, 2)
        rows = rows.contiguous().view(-1, 32)
        rows = self.twice(self.twice(rows).tanh()) @ self.matrix
        return {"rows": rows.softmax(-1), "map": x}

    @staticmethod
    def batch(n=1):
        return (torch.randn(n, 16, 16, 16),)


def seeded(kind):
    torch.manual_seed(0)
    return kind().eval()


def batches(model, n=8, size=4):
    return [model.batch(size) for _ in range(n)]


@torch.no_grad()
def noise_db(model, run, size=1):
    """Of the worst output, on new inputs. `run` takes a tuple, and gives a list of tensors."""
    inputs = batches(model, 8, size)
    wanted = zip(*(torch.utils._pytree.tree_leaves(model(*x)) for x in inputs), strict=True)
    pairs = zip(wanted, zip(*map(run, inputs), strict=True), strict=True)
    return min(snr_db(torch.cat(ys).numpy(), torch.cat(zs).numpy()) for ys, zs in pairs)
