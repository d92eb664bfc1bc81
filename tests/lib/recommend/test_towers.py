import numpy as np
import pytest
import torch

from nightmill.lib.recommend.adam import Adam
from nightmill.lib.recommend.towers import _mean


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
