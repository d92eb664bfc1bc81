from pathlib import Path

import numpy as np

from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import Episodes
from nightmill.lib.policy.evaluation import Evaluation
from nightmill.lib.policy.settings import PolicySettings


def evaluation(new, in_service=None):
    def played(score):
        scores = np.full(2, float(score))
        return Episodes([1, 2], scores, scores, np.ones(2, int), scores)

    environment = open_environment(PolicySettings(env="CartPole-v1"), Path())
    return Evaluation(environment, None, 0.99, played(new), in_service and played(in_service), None)


def test_a_policy_below_the_goal_says_so_and_warns():
    assert evaluation(94).headline() == "CartPole-v1 is not solved: average score 94.0, goal 475"
    assert "policy.steps" in evaluation(94).warnings(force=False)[0]
    assert evaluation(475).headline().startswith("CartPole-v1 is solved")
    assert not evaluation(475).warnings(force=False)


def test_the_warning_is_about_the_policy_that_ends_up_in_service():
    assert "94.00, against 500.00" in evaluation(94, 500).no_better()
    assert not evaluation(94, 500).warnings(force=False)
    assert "94.0" in evaluation(94, 500).warnings(force=True)[0]
    assert "200.0" in evaluation(94, 200).warnings(force=False)[0]
