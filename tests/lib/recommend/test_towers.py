from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from nightmill.lib.recommend.adam import Adam
from nightmill.lib.recommend.towers import TowerTrainer, TwoTower, _mean


def test_the_bags_gradient_and_adam_move_an_embedding_as_torchs_own_do():
    random, own = np.random.default_rng(0), torch.nn.Embedding(9, 4)
    theirs = torch.nn.EmbeddingBag.from_pretrained(own.weight.detach().clone(), freeze=False, padding_idx=0)
    adam, reference = Adam(own.parameters(), 0.05), torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.05)
    for _ in range(5):
        bags = torch.tensor(random.integers(9, size=(6, 5)) * (np.arange(6) > 0)[:, None])
        adam.step((_mean(own, bags) - _mean(own, bags[:, :2]) ** 2 - 1).square().sum(), 0.1)
        reference.zero_grad()
        (theirs(bags) - theirs(bags[:, :2]) ** 2 - 1).square().sum().backward()
        reference.step()
    assert own.weight.detach().numpy() == pytest.approx(theirs.weight.detach().numpy(), abs=1e-4)


def test_a_seed_gives_the_same_network_while_another_thread_loads_one(shop, history_of):
    history = history_of(events=shop.events)
    given = history, np.arange(history.items), history.data.user_tags, history.data.item_tags, 0
    first = TowerTrainer(*given).model.to_arrays()
    with ThreadPoolExecutor(1) as thread:
        loading = thread.map(TwoTower.from_arrays, [first] * 60)
        again = [TowerTrainer(*given).model.to_arrays()["weights"] for _ in range(20)]
        list(loading)
    assert all(np.array_equal(weights[name], first["weights"][name]) for weights in again for name in weights)
