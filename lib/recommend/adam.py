"""AdamW as torch computes it. Its optimiser classes would first load its compiler, which takes seconds."""

from collections.abc import Iterable

import torch
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, weights: Iterable[torch.Tensor], weight_decay: float = 0) -> None:
        self._weights, self._weight_decay = list(weights), weight_decay
        self._gradients, self._means, self._squares = (
            [torch.zeros_like(weight) for weight in self._weights] for _ in range(3)
        )
        self._steps = [torch.zeros((), device=weight.device) for weight in self._weights]
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient

    def step(self, loss: torch.Tensor, rate: float) -> None:
        for gradient in self._gradients:
            gradient.zero_()
        loss.backward()
        with torch.no_grad():
            adamw(
                self._weights,
                self._gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
