import numpy as np

from nightmill.lib.recommend.evaluation.tuning import coordinate_search
from nightmill.lib.recommend.sources import ease

SPACE, START = ease.SPEC.hyperparameters, {"half_life": 4.0, "regularisation": 200.0}


def test_steps_reach_a_planted_best_within_the_trials():
    asked = []

    def gains(values):
        asked.append(tuple(values.values()))
        return np.full(10, -abs(np.log(values["half_life"] / 36)) - abs(np.log(values["regularisation"] / 22)))

    best = coordinate_search(START, SPACE, gains, 10)
    assert (best["half_life"], round(best["regularisation"])) == (36, 22)
    assert len(set(asked)) == len(asked) <= 10
    assert asked[0] == (4, 200)


def test_a_gain_that_is_lost_in_the_noise_moves_nothing():
    noise = np.resize([1.0, -1.0], 100)
    assert coordinate_search(START, SPACE, lambda values: (noise + 0.01) * (values != START), 10) == START
