"""Loading the recommender from its model folder, and erasing a user from that folder."""

from pathlib import Path

import numpy as np

from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS, RECOMMENDER

VOCABULARY = "user_ids"


def load_recommender(folder: Path) -> Recommender:
    ranker = Ranker(**load_arrays(folder / RANKER_WEIGHTS)) if (folder / RANKER_WEIGHTS).exists() else None
    return Recommender.from_arrays(load_arrays(folder / RECOMMENDER), ranker)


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
            if name.startswith((f"{prefix}user_", f"{prefix}lists")) and array.shape[:1] >= is_user.shape:
                arrays[name] = np.delete(array, np.flatnonzero(is_user), axis=0)
    save_arrays(file, arrays)
    return True
