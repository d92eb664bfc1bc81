"""The hold-out: the share of users who get the popular list, so that the lift of personal lists can be measured."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

PERSONAL, HOLDOUT = "personal", "holdout"
"""The values of the column `group`."""


def held_out(user_ids: Iterable[str], share: float, seed: int) -> np.ndarray:
    """One flag for each user. It depends on the id and the seed alone, so a user keeps their group on every night
    and machine, whoever else comes or goes.

    A held-out user gets the list of a visitor of whom nothing is known (the `popular` table), under the same list
    rules and a request's own category and exclusions. Neither their history nor their recent items play a part.
    """
    if not share:
        return np.zeros(sum(1 for _ in user_ids), bool)
    digests = b"".join(blake2b(f"holdout {seed} {user}".encode(), digest_size=8).digest() for user in user_ids)
    return np.frombuffer(digests, ">u8") < share * 2.0**64
