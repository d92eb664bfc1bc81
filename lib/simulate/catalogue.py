"""The simulated shop's items, and drawing from them by taste and popularity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

DEPARTMENTS = {
    "Kitchen": ("Teapot", "Skillet", "Bread Bin", "Mixing Bowl", "Pepper Mill"),
    "Garden": ("Trowel", "Planter", "Watering Can", "Bird Feeder", "Lantern"),
    "Toys": ("Kite", "Jigsaw", "Spinning Top", "Train Set", "Puppet"),
    "Stationery": ("Notebook", "Fountain Pen", "Desk Tidy", "Sketch Pad", "Calendar"),
    "Outdoors": ("Flask", "Rucksack", "Hammock", "Compass", "Camp Stool"),
    "Bath": ("Towel", "Soap Dish", "Bath Mat", "Mirror", "Laundry Bag"),
    "Pets": ("Dog Lead", "Cat Basket", "Feeding Bowl", "Chew Toy", "Collar"),
    "Lighting": ("Desk Lamp", "Candle", "Fairy Lights", "Lampshade", "Night Light"),
}
STYLES = ("Classic", "Rustic", "Modern", "Vintage", "Coastal", "Nordic")
COLOURS = ("Red", "Blue", "Green", "Ivory", "Slate", "Amber", "Teal", "Plum", "Black", "Copper")
TASTES = len(DEPARTMENTS)
ITEMS_PER_NICHE = 20
LATE_SHARE = 0.05


@dataclass(frozen=True)
class Catalogue:
    """Arrays with one entry per item. A taste is a department, and it is split into `niches` narrower ones."""

    niches: int
    niche: Ints
    """Ascending, so that the items of a niche or a taste lie side by side."""
    popularity: Floats
    price: Floats
    quality: Floats
    launch_day: Ints
    """0 for the items that were there from the start."""

    @property
    def taste(self) -> Ints:
        return self.niche // self.niches

    def draw(self, first: Ints, count: Ints | int, rng: np.random.Generator, *, late: bool = True) -> Ints:
        """For each entry of `first`, an item of the `count` niches from that one on, by popularity."""
        weight = self.popularity if late else self.popularity * (self.launch_day == 0)
        edges = np.concatenate([[0], np.bincount(self.niche, weight).cumsum()])
        low, high = edges[first], edges[first + count]
        drawn = np.searchsorted(weight.cumsum(), low + rng.random(len(first)) * (high - low), side="right")
        return np.asarray(np.minimum(drawn, len(weight) - 1))

    def describe(self, rng: np.random.Generator) -> dict[str, Any]:
        """The columns `title` and `categories`."""
        shelves = list(DEPARTMENTS.items())
        titles, categories = [], []
        for item, (niche, pick) in enumerate(zip(self.niche, rng.integers(1000, size=len(self.niche)), strict=True)):
            department, goods = shelves[niche // self.niches]
            style = STYLES[niche % len(STYLES)]
            titles.append(f"{style} {COLOURS[item % len(COLOURS)]} {goods[pick % len(goods)]}")
            categories.append(f"{department}|{style}")
        return {"title": titles, "categories": categories}


def make_catalogue(items: int, days: int, rng: np.random.Generator) -> Catalogue:
    niches = max(1, items // (TASTES * ITEMS_PER_NICHE))
    niche = np.arange(items) * (TASTES * niches) // items
    late = rng.random(items) < LATE_SHARE
    late[np.unique(niche, return_index=True)[1]] = False  # Every niche has something to sell on the first day.
    return Catalogue(
        niches=niches,
        niche=niche,
        popularity=(rng.permutation(items) + 5.0) ** -0.8,
        price=np.ceil(rng.lognormal(2.2, 0.5, items)) - 0.05,
        quality=rng.normal(0, 0.4, items),
        launch_day=np.where(late, rng.integers(days * 3 // 4, days - 1, items), 0),
    )
