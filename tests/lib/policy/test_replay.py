import numpy as np
import pytest

from nightmill.lib.policy.replay import NStepBuffer, Replay


@pytest.mark.parametrize(("ended", "discounts"), [(True, [0.25, 0, 0]), (False, [0.25, 0.25, 0.5])])
def test_targets_bootstrap_through_a_time_limit_but_not_an_ending(ended, discounts):
    replay = Replay(10, 1)
    buffer = NStepBuffer(replay, gamma=0.5, lookahead=2)
    for state, reward in enumerate([1, 10, 100]):
        buffer.add(np.float32([state]), state, reward)
    buffer.cut(np.float32([3]), ended)
    rows = replay.everything()
    assert rows.states.ravel().tolist() == rows.actions.tolist() == [0, 1, 2]
    assert rows.rewards.tolist() == [6, 60, 100]
    assert rows.next_states.ravel().tolist() == [2, 3, 3]
    assert rows.discounts.tolist() == discounts


@pytest.mark.parametrize(("added", "kept"), [(2, {1, 2}), (5, {3, 4, 5})])
def test_samples_come_from_the_latest_transitions(added, kept):
    replay = Replay(3, 1)
    for n in range(1, added + 1):
        replay.add(np.float32([n]), 0, n, 1, np.float32([n]))
    assert set(replay.sample(100, np.random.default_rng(0)).rewards) == kept
