"""Items first seen within two horizons, or never, by how well their tags fit the user's likes."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.data.history import NEW_HORIZONS
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext

NEW_ITEMS = 1_000


def build(context: SourceContext) -> Factors | None:
    history = context.history
    if not history.data.item_tags.matrix.nnz:
        return None
    age = np.nan_to_num(history.data.now - history.data.first_day, nan=NEW_HORIZONS * history.target.horizon)
    newest = np.flatnonzero((age <= NEW_HORIZONS * history.target.horizon) & context.allowed)
    new = np.zeros(history.items, np.float32)
    new[newest[np.argsort(age[newest], kind="stable")[:NEW_ITEMS]]] = 1
    users, items = context.own.content
    table = sparse.csr_array(items.T * new)
    table.eliminate_zeros()
    return users, table


SPEC = CandidateSourceSpec("new", build, "new or undiscovered, and like what you chose before", title="New items")
