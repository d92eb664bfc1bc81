import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill.lib.core.numbering import Numbering


def test_batches_are_numbered_as_the_whole_column_would_be():
    ids = np.random.default_rng(0).choice(np.array([None, "", *map(str, range(200))], object), 600)
    numbering, batches = Numbering(), [pa.array(part, pa.string()) for part in np.split(ids, [0, 5, 300])]
    numbers = np.concatenate([numbering.add(batch) for batch in (*batches[:3], batches[3].dictionary_encode())])
    expected, vocabulary = pd.factorize(ids)
    assert numbers.tolist() == expected.tolist()
    assert numbering.ids.to_pylist() == vocabulary.tolist()
