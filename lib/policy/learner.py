"""One update of DQN (Mnih et al., 2015): targets, squared error, Adam and the soft update."""

import numpy as np

from nightmill.lib.policy.network import Floats, QNetwork
from nightmill.lib.policy.replay import Transitions

# Adam's constants, as Kingma and Ba (2015) give them.
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Learner:
    """Changes `network` in place."""

    def __init__(self, network: QNetwork, double: bool, soft_update: float) -> None:
        self.network, self.target = network, network.copy()
        self._double, self._soft_update = double, soft_update
        self._gradient = network.copy()
        self._mean, self._square = np.zeros_like(network.weights), np.zeros_like(network.weights)
        self._updates = 0

    def targets(self, batch: Transitions) -> Floats:
        """What Q should be for each row's state and action, in units of reward."""
        ahead = self.target.q(batch.next_states)
        best = (self.network.q(batch.next_states) if self._double else ahead).argmax(axis=1)
        targets: Floats = batch.rewards + batch.discounts * ahead[np.arange(len(best)), best]
        return targets

    def update(self, batch: Transitions, learning_rate: float) -> float:
        """Take one step down the mean squared error, and return that error, in units of reward squared."""
        network, rows = self.network, np.arange(len(batch.actions))
        trace = network.forward(batch.states)
        errors = trace.output[rows, batch.actions] - self.targets(batch) / network.unit
        slope = np.zeros_like(trace.output)
        slope[rows, batch.actions] = errors * (2 / len(rows))
        network.backward(trace, slope, self._gradient)
        self._adam(learning_rate)
        following = self.target.weights
        following += self._soft_update * (network.weights - following)
        return float(errors @ errors) / len(rows) * network.unit**2

    def _adam(self, learning_rate: float) -> None:
        self._updates += 1
        weights, gradient = self.network.weights, self._gradient.weights
        # Without this the moments of an idle weight decay into subnormal numbers, which many processors handle slowly.
        gradient += 1e-15
        self._mean += (1 - BETA_1) * (gradient - self._mean)
        self._square += (1 - BETA_2) * (gradient * gradient - self._square)
        correction = (1 - BETA_2**self._updates) ** 0.5
        rate = learning_rate * correction / (1 - BETA_1**self._updates)
        weights -= rate * self._mean / (np.sqrt(self._square) + EPSILON * correction)
