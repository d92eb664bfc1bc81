"""From a table's columns to the matrix that a detector sees."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
