"""How many threads the numerical libraries start."""

import os
from functools import cache

from loky import cpu_count

POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
"""torch, pyarrow and scikit-learn follow the first. DuckDB and Delta read a container's quota themselves."""

SHORT_SPINS = {"GOMP_SPINCOUNT": "5000", "KMP_BLOCKTIME": "1", "OPENBLAS_THREAD_TIMEOUT": "16"}
"""By default an idle pool spins for up to 200 ms, on cores that the next library's pool needs."""


@cache
def usable_cpus() -> int:
    """The fewest that the machine, the process's affinity, a container's quota and `OMP_NUM_THREADS` allow."""
    stated = os.environ.get(POOLS[0], "")
    return min(int(cpu_count()), int(stated) if stated.isdecimal() and int(stated) else 1 << 16)


def size_thread_pools() -> None:
    """The libraries count the machine's cores when they load, whatever the quota, so this comes before they do."""
    for name in POOLS:
        os.environ.setdefault(name, str(usable_cpus()))
    for name, value in SHORT_SPINS.items():
        os.environ.setdefault(name, value)
