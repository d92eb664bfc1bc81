from importlib.resources import files

from nightmill.configs.restock import Shop, best_rule, rule_profits
from nightmill.flows.engine.project import load_project
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import draw_seeds, play
from nightmill.lib.policy.hyperparameters import choose_hyperparameters
from nightmill.lib.policy.training import choose, train


def test_the_oldest_goods_sell_first_and_old_ones_are_binned():
    shop = Shop(price=5, cost=2, delivery_fee=12)
    shop.reset(seed=0)
    shop.demand, shop.quotes = [3, 1, 2, 9], [2, 3, 1, 1, 1]
    days = [shop.step(cases) for cases in (2, 1, 0, 0)]
    assert [day[0]["stock"].tolist() for day in days] == [[0, 5], [4, 4], [4, 0], [0, 0]]
    assert [day[1] for day in days] == [15 - 16 - 12, 5 - 12 - 12, 10, 20]


def test_the_policy_earns_more_than_the_best_rule_of_thumb():
    config = load_project(str(files("nightmill") / "configs" / "restock.yaml"), ["policy.steps=24000"]).config
    environment, dqn = open_environment(config.policy, config.folder), choose_hyperparameters(config.policy)
    seeds, shop = draw_seeds(config.seed, 100), Shop(**config.policy.env_args)
    network = choose(environment, dqn, seeds, list(train(environment, dqn, seeds))).network
    learned = play(environment, network.act, seeds.test, dqn.gamma).returns
    gains = learned - rule_profits(shop, best_rule(shop, episodes=10), seeds.test)
    assert gains.mean() > 4 * gains.std() / len(gains) ** 0.5
