from contextlib import nullcontext
from typing import NamedTuple

import pytest

from nightmill.cli.app import main


class Reply(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def nightmill(capsys, monkeypatch):
    """Runs a command in this process, on the Prefect server of the tests."""
    monkeypatch.setattr("nightmill.cli.run._prefect", lambda workspace, flows: nullcontext())

    def call(config, *words):
        capsys.readouterr()
        return Reply(main(["-c", str(config), *words]), *capsys.readouterr())

    return call
