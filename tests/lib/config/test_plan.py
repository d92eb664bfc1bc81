import pytest

from nightmill.lib.config.model import Config


@pytest.mark.parametrize("flow", ["train", "refresh"])
def test_a_catalogue_that_becomes_a_snapshot_is_a_change(flow):
    def settings(mode):
        sources = [{"table": "events", "path": "a.csv"}, {"table": "items", "path": "b.csv", "mode": mode}]
        return plans(Config.model_validate({"sources": sources, "recommend": {}}))[flow].settings

    assert settings("overlap") == settings("append") != settings("snapshot")
