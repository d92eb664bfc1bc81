import numpy as np

from nightmill.lib.recommend.evaluation.tuning import coordinate_search
from nightmill.lib.recommend.hyperparameters import EaseRecipe


def test_steps_reach_a_planted_best_within_the_trials():
    asked = []

    def gains(values):
        asked.append(values)
        return np.full(10, -abs(np.log(values.half_life / 36)) - abs(np.log(values.regularisation / 22)))

    best = coordinate_search(EaseRecipe(half_life=4, regularisation=200), gains, 10)
    assert (best.half_life, round(best.regularisation)) == (36, 22)
    assert len(set(asked)) == len(asked) <= 10
    assert asked[0] == EaseRecipe(half_life=4, regularisation=200)


def test_a_gain_that_is_lost_in_the_noise_moves_nothing():
    start, noise = EaseRecipe(), np.resize([1.0, -1.0], 100)
    assert coordinate_search(start, lambda values: np.zeros(100) if values == start else noise + 0.01, 10) == start
