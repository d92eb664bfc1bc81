import os
import subprocess
import sys

import pytest

from nightmill.lib.core.threads import POOLS

QUOTA = "import loky.backend.context as loky; loky._cpu_count_cgroup = lambda cpus: 1"
AFFINITY = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
COUNT = """
import nightmill, numpy, pyarrow, threadpoolctl, torch
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(len(pools), max(*pools, torch.get_num_threads(), pyarrow.cpu_count(), nightmill.lib.core.threads.usable_cpus()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Affinity and quotas are Linux's")
@pytest.mark.parametrize("limit", [QUOTA, AFFINITY], ids=["quota", "affinity"])
def test_no_library_starts_more_threads_than_the_process_has_cpus(limit):
    env = {name: value for name, value in os.environ.items() if name not in POOLS}
    pools, most = subprocess.check_output([sys.executable, "-c", limit + COUNT], env=env, text=True).split()
    assert int(pools) >= 2
    assert int(most) == 1
