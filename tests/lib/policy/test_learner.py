from dataclasses import replace

import numpy as np
import pytest
import torch

from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import new_network, scaled_to
from nightmill.lib.policy.replay import Transitions


def torch_q(network, layers, states):
    hidden = torch.tensor((states - network.centre) / network.spread)
    for matrix, bias in layers[:-1]:
        hidden = hidden @ matrix + bias
        hidden = (torch.rms_norm(hidden, [len(bias)], eps=1e-5) if network.normalise else hidden).relu()
    return (hidden @ layers[-1][0] + layers[-1][1]) * network.unit


def flat(layers):
    return torch.cat([part.detach().ravel() for layer in layers for part in layer]).numpy()


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("double", [False, True])
def test_updates_match_autograd_and_adam_in_torch(normalise, double):
    rng = np.random.default_rng(0)
    network = replace(new_network((5, 16, 12, 3), normalise, rng), unit=3.0)
    learner = Learner(network, 32, double, soft_update=0.01)
    online = [[torch.tensor(part, requires_grad=True) for part in layer] for layer in network.layers]
    target = [[torch.tensor(part) for part in layer] for layer in network.layers]
    adam, rows = torch.optim.Adam([part for layer in online for part in layer], lr=0.01), range(32)
    for _ in range(20):
        states, next_states = rng.normal(size=(2, 32, 5)).astype(np.float32)
        rewards, discounts = rng.normal(size=32).astype(np.float32), rng.choice(np.float32([0, 0.9]), 32)
        batch = Transitions(states, rng.integers(3, size=32), rewards, discounts, next_states)
        best = torch_q(network, online if double else target, next_states).argmax(1)
        goal = torch.tensor(rewards) + torch.tensor(discounts) * torch_q(network, target, next_states)[rows, best]
        loss = ((torch_q(network, online, states)[rows, batch.actions] - goal) ** 2).mean()
        adam.zero_grad()
        (loss / network.unit**2).backward()
        adam.step()
        target = [
            [0.01 * new.detach() + 0.99 * old for new, old in zip(*pair, strict=True)]
            for pair in zip(online, target, strict=True)
        ]
        assert learner.update(batch, 0.01) == pytest.approx(loss.item(), rel=1e-3)
    np.testing.assert_allclose(network.q(states), torch_q(network, online, states).detach(), atol=1e-3)
    np.testing.assert_allclose(network.weights, flat(online), atol=1e-4)
    np.testing.assert_allclose(learner.target.weights, flat(target), atol=1e-5)


def test_scaling_standardises_measures_and_leaves_flags():
    states = np.float32([[1000, 0, 50], [3000, 0, 50], [1000, 0, 50], [3000, 1, 50]])
    network = scaled_to(new_network((3, 4, 2), True, np.random.default_rng(0)), states, np.float32([0, 0, 0, -8]))
    assert ((states - network.centre) / network.spread).tolist() == [[-1, 0, 0], [1, 0, 0], [-1, 0, 0], [1, 1, 0]]
    assert network.unit == 4
