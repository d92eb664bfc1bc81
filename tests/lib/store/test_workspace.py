import stat

import pytest

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.workspace import Workspace


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o711, 0o700), (0o2750, 0o2750)])
def test_a_workspace_is_private_unless_it_was_shared_with_a_group(tmp_path, before, after):
    root = tmp_path / "workspace"
    if before:
        root.mkdir()
        root.chmod(before)
    Workspace(root).record_format()
    assert stat.S_IMODE(root.stat().st_mode) == after


def test_a_folder_for_everyone_is_refused_and_left_open(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(ConfigError, match="Every account can enter"):
        Workspace(tmp_path).record_format()
    assert (stat.S_IMODE(tmp_path.stat().st_mode), list(tmp_path.iterdir())) == (0o1777, [])
