import pytest

from nightmill.flows.engine.project import config_model
from nightmill.flows.refresh import REFRESH
from nightmill.flows.train import TRAIN


@pytest.mark.parametrize("spec", [TRAIN, REFRESH], ids=lambda spec: spec.name)
def test_a_catalogue_that_becomes_a_snapshot_is_a_change(spec):
    def params(mode):
        sources = [{"table": "events", "path": "a.csv"}, {"table": "items", "path": "b.csv", "mode": mode}]
        config = config_model().model_validate({"sources": sources, "recommend": {}})
        return spec.params(config.recommend, config)

    assert params("overlap") == params("append") != params("snapshot")
