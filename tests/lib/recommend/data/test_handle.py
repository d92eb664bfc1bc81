import weakref

import numpy as np
from prefect.utilities.collections import visit_collection

from nightmill.lib.recommend.data.handle import Handle


def test_prefect_does_not_walk_the_value_and_the_block_frees_it():
    with Handle({"rows": np.zeros(3)}) as handle:
        visited, rows = [], weakref.ref(handle.value["rows"])
        visit_collection(handle, visited.append)
        assert visited == [handle]
    assert rows() is None
