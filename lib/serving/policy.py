"""The policy as an MLflow model: states in, one action each out. It needs no simulator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from nightmill.lib.policy.network import Integers, QNetwork
from nightmill.lib.store.arrays import load_arrays

NETWORK_FILE = "network.npz"


@dataclass(frozen=True)
class Policy:
    network: QNetwork

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Integers:
        states, size = np.asarray(model_input, np.float32), self.network.sizes[0]
        if states.ndim != 2 or states.shape[1] != size:
            raise ValueError(
                f"Expected states of shape (rows, {size}), each flattened as by gymnasium.spaces.flatten, "
                f"but got shape {states.shape}."
            )
        if len(broken := np.flatnonzero(~np.isfinite(states).all(axis=1))):
            raise ValueError(f"States must be finite, but row {broken[0]} is {states[broken[0]]}.")
        return self.network.act(states)


def load_network(path: Path) -> QNetwork:
    return QNetwork.from_arrays(load_arrays(path / NETWORK_FILE))


def describe(path: Path) -> tuple[ModelSignature, Any]:
    # The input is left to `predict` to check: a tensor schema admits one dtype only, and a schema of columns drops
    # surplus ones without a word.
    signature = ModelSignature(outputs=Schema([TensorSpec(np.dtype(np.int64), (-1,))]))
    return signature, load_network(path).centre[None]


def _load_pyfunc(path: str) -> Policy:
    return Policy(load_network(Path(path)))
