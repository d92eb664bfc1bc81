"""The model folders of `train` and `refresh`: loading the recommender, saving what answers, and erasing a user."""

import re
from pathlib import Path

import numpy as np

from nightmill.lib.recommend.arrays import Ints
from nightmill.lib.recommend.ranking.held_out_lists import popular_list
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.requests.snapshot import snapshot
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.store.recommender_files import LISTS, RANKER_WEIGHTS, RECOMMENDER, SNAPSHOT

VOCABULARY = "user_ids"


def load_recommender(folder: Path) -> Recommender:
    ranker = Ranker(**load_arrays(folder / RANKER_WEIGHTS)) if (folder / RANKER_WEIGHTS).exists() else None
    return Recommender.from_arrays(load_arrays(folder / RECOMMENDER), ranker)


def save_lists(folder: Path, sources: Sources, settings: RecommendSettings, lists: Ints) -> None:
    """The lists that the registered model has ready: those of the first users, padded with -1, and the popular one."""
    data, popular = sources.data, popular_list(sources, settings.n, settings.max_per_category)
    ids = {"user_ids": data.user_ids[: len(lists)].astype(str), "item_ids": data.item_ids.astype(str)}
    save_arrays(folder / LISTS, {**ids, "lists": np.vstack([lists, popular])})


def save_snapshot(
    folder: Path, recommender: Recommender, sources: Sources, settings: RecommendSettings, seed: int
) -> None:
    """What the registered model makes new lists from."""
    save_arrays(folder / SNAPSHOT, snapshot(recommender, sources, settings, seed))


def erase_from_recommender(folder: Path, user_id: str) -> bool:
    """It goes by the arrays' names, so it also reaches the models of a plug-in that is no longer in the config."""
    return sum(_erase_from_file(file, user_id) for file in sorted(folder.glob("[!.]*.npz"))) > 0


def _erase_from_file(file: Path, user_id: str) -> bool:
    with np.load(file, allow_pickle=False) as stored:
        found = {name.removesuffix(VOCABULARY): stored[name] == user_id for name in stored if name.endswith(VOCABULARY)}
    if not any(is_user.any() for is_user in found.values()):
        return False
    arrays = load_arrays(file)
    for prefix, is_user in found.items():
        for name, array in arrays.items():
            # Such an array has a row for each of the vocabulary's users, and may end with one for an unknown user.
            per_user = rf"{re.escape(prefix)}(lists|(sources/\w+/)?user_)"
            if re.match(per_user, name) and array.shape[:1] >= is_user.shape:
                arrays[name] = np.delete(array, np.flatnonzero(is_user), axis=0)
    for name in [name for name in arrays if re.fullmatch(r"by_user/\w+/user", name)]:
        users = arrays[name]
        arrays[name] = users - np.cumsum(found[""], dtype=users.dtype)[users]
        group, kept = name.removesuffix("user"), ~found[""][users]
        arrays |= {column: values[kept] for column, values in arrays.items() if column.startswith(group)}
    save_arrays(file, arrays)
    return True
