"""A shop that orders fresh goods each evening under uncertain demand and prices, and the rule of thumb to beat."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

DEMAND = (6, 6, 7, 8, 13, 18, 9)
"""Mean units a day, from Monday."""
CASE, MOST_CASES, SHELF_DAYS, DAYS = 4, 12, 3, 56
State = dict[str, Any]


class Shop(gym.Env[State, int]):
    """The action is the number of cases to have delivered by morning, and the reward is that day's profit.

    The oldest goods sell first, goods are binned after SHELF_DAYS, and demand that finds no stock is lost.
    The wholesaler's quote changes daily, evenly between half of `cost` and one and a half times it.
    """

    def __init__(self, price: float = 5, cost: float = 2, delivery_fee: float = 12) -> None:
        self.price, self.cost, self.delivery_fee = price, cost, delivery_fee
        stock = gym.spaces.Box(0, CASE * MOST_CASES, (SHELF_DAYS - 1,))
        quote = gym.spaces.Box(0, np.inf, (1,))
        self.observation_space = gym.spaces.Dict({"stock": stock, "quote": quote, "weekday": gym.spaces.Discrete(7)})
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(MOST_CASES + 1)

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[State, State]:
        super().reset(seed=seed)
        self.day, self.stock = 0, [0] * (SHELF_DAYS - 1)
        self.demand: list[int] = self.np_random.poisson(np.resize(DEMAND, DAYS)).tolist()
        self.quotes: list[float] = (self.cost * self.np_random.uniform(0.5, 1.5, DAYS + 1)).tolist()
        return self._state(), {}

    def step(self, action: int) -> tuple[State, float, bool, bool, State]:
        shelf, sold = [*self.stock, CASE * action], 0
        for age, units in enumerate(shelf):
            taken = min(units, self.demand[self.day] - sold)
            shelf[age], sold = units - taken, sold + taken
        profit = self.price * sold - self.quotes[self.day] * CASE * action - (self.delivery_fee if action else 0)
        self.day, self.stock = self.day + 1, shelf[1:]
        # The shop goes on after the last day, so the episode is cut off, not ended.
        return self._state(), profit, False, self.day == DAYS, {}

    def _state(self) -> State:
        return {
            "stock": np.array(self.stock, np.float32),
            "quote": np.array([self.quotes[self.day]], np.float32),
            "weekday": self.day % 7,
        }


def rule_profits(shop: Shop, rule: tuple[float, float], seeds: Iterable[int]) -> NDArray[np.float64]:
    """Min–max ordering: with stock for less than `rule[0]` days of forecast demand, fill up to `rule[1]` days."""
    ahead = [np.cumsum([0, *np.roll(DEMAND, -weekday)]) for weekday in range(7)]
    levels = [np.interp(rule, range(8), forecast).tolist() for forecast in ahead]
    profits = []
    for seed in seeds:
        shop.reset(seed=seed)
        profit = 0.0
        for day in range(DAYS):
            (least, most), stock = levels[day % 7], sum(shop.stock)
            profit += shop.step(min(round((most - stock) / CASE), MOST_CASES) if stock < least else 0)[1]
        profits.append(profit)
    return np.array(profits)


def best_rule(shop: Shop, episodes: int = 50) -> tuple[float, float]:
    """The two settings that earn most, of all in quarter days."""
    rules = [(low / 4, high / 4) for low, high in product(range(1, 9), range(4, 17)) if low <= high]
    return max(rules, key=lambda rule: rule_profits(shop, rule, range(episodes)).mean())


if __name__ == "__main__":
    rule = best_rule(Shop())
    earned = rule_profits(Shop(), rule, range(1000, 2000)).mean()
    print(f"Reordering below {rule[0]} days of demand, up to {rule[1]} days, earns {earned:.0f} in {DAYS} days.")
