"""The optimiser and the checkpoints for networks with a member axis (see `windlib.papers.layers`)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from windlib.runtime.device import to_tensor


class Adam:
    """PyTorch's Adam, or AdamW if `weight_decay` is positive, through its functional interface.

    Instantiating `torch.optim.Adam` imports PyTorch's compiler. That takes 1.4 s in each process, where a whole small
    `windlib fit` takes about 2 s.
    """

    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0
    ) -> None:
        self.weights = list(weights)
        self.first_moments = [torch.zeros_like(values) for values in self.weights]
        self.second_moments = [torch.zeros_like(values) for values in self.weights]
        self.step_counts = [values.new_zeros((), dtype=torch.float32) for values in self.weights]
        self.options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "weight_decay": weight_decay, "eps": 1e-8}
        self.options |= {"amsgrad": False, "maximize": False, "fused": True}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the weights, and clear their gradients."""
        gradients = [torch.zeros_like(values) if values.grad is None else values.grad for values in self.weights]
        moments = self.first_moments, self.second_moments
        adamw(self.weights, gradients, *moments, [], self.step_counts, lr=learning_rate, **self.options)
        for values in self.weights:
            values.grad = None


class BestCheckpoint:
    """Each member's `weights` at its lowest `loss` so far. A NaN loss is never the lowest."""

    def __init__(self, network: nn.Module) -> None:
        self.current_weights = network.state_dict()  # views of the network's parameters
        self.weights = {name: values.clone() for name, values in self.current_weights.items()}
        self.loss = to_tensor(np.full(len(next(network.parameters())), np.inf))

    @torch.no_grad()
    def update(self, loss: Tensor) -> None:
        """Store the current weights of the members whose `loss` has improved."""
        improved = torch.nonzero(loss < self.loss)[:, 0]
        if len(improved):
            self.loss[improved] = loss[improved]
            for name, values in self.weights.items():
                values[improved] = self.current_weights[name][improved]
