import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from nightmill.lib.core.jit import compiled

KERNEL = "from nightmill.lib.core.jit import compiled\n@compiled()\ndef double(x):\n    return 2 * x\n"
NOBODY = 65534


@pytest.mark.parametrize("writable", [True, False])
def test_a_kernel_runs_and_is_cached_only_where_it_can_be(writable):
    # The child may be unable to read Python's own files, so what compiling imports is loaded first.
    compiled()(lambda x: x + 1)(1)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "doubling.py").write_text(KERNEL)
        folder.chmod(0o777 if writable else 0o555)
        if not (child := os.fork()):
            try:
                if os.geteuid() == 0:
                    os.setuid(NOBODY)
                os.environ.update(HOME=temporary, XDG_CACHE_HOME=temporary)
                sys.path.insert(0, temporary)
                os._exit(import_module("doubling").double(21))
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
        assert any(folder.rglob("*.nbi")) == writable
