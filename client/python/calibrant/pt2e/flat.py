"""A module with the signature of a runtime's file."""

from collections.abc import Sequence

from torch import Tensor, fx, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from calibrant.torch.calls import Call


class Flat(nn.Module):
    """Takes the tensors of a call in a row, and gives those of the result so. The call's other
    arguments are fixed. `places` says where in the row each of the call's tensors stands."""

    def __init__(self, module: fx.GraphModule, call: Call, places: Sequence[int]) -> None:
        super().__init__()
        self.module, self._places = module, places
        leaves, self._structure = tree_flatten(call)
        self._fixed = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        leaves = [inputs[i] for i in self._places]
        for i, leaf in self._fixed.items():
            leaves.insert(i, leaf)
        args, kwargs = tree_unflatten(leaves, self._structure)
        return tuple(x for x in tree_leaves(self.module(*args, **kwargs)) if isinstance(x, Tensor))
