import pytest
import yaml

from nightmill.cli.servers import free_port
from nightmill.flows.engine.delivery import deliver_tables
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError

TABLES = {"tables": ["user_segments"]}


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ({"to": "out", "tables": ["recomendations"]}, "did you mean 'recommendations'"),
        ({"to": "${HOOK}", "notify": ["failed"]}, "should be 'incident', 'failure' or 'held'"),
        ({"to": "out"}, "either `tables`, or `notify`"),
        ({"to": "out", "notify": ["held"]}, "needs a webhook"),
        ({"to": "https://${HOOK}", **TABLES}, "takes `notify`"),
        ({"to": "ftp://127.0.0.1/out", **TABLES}, "neither a folder nor"),
        ({"to": "mssql+pyodbc://127.0.0.1/shop", **TABLES}, "cannot go to SQL Server or Oracle"),
        ({"to": "redis://127.0.0.1", "tables": ["anomaly_scores"]}, "has no key"),
        ({"to": "postgresql://shop:hunter2@127.0.0.1/shop", **TABLES}, "environment variable"),
        ({"to": "redis://:hunter2@127.0.0.1", **TABLES}, "environment variable"),
        ({"to": "https://hooks.invalid/hunter2", "notify": ["held"]}, "URL is a secret"),
        ("postgresql://shop:hunter2@127.0.0.1/shop", "write an entry as"),
    ],
)
def test_a_wrong_entry_is_refused_with_a_hint_and_without_its_secret(tmp_path, entry, hint):
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump({"policy": {}, "deliver": [entry]}))
    with pytest.raises(ConfigError, match=hint) as refusal:
        load_project(tmp_path / "shop.yaml")
    assert "hunter2" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "TARGET is not set"),
        ("postgresql://shop:hunter2@127.0.0.1:{port}/shop", "refused"),
        ("redis://:hunter2@127.0.0.1:{port}", "refused"),
        ("redis://:hunter2/x@127.0.0.1:{port}", "%2F"),
        ("shop:hunter2@127.0.0.1/shop", "neither a folder nor"),
        ("s3://shop/lists", "AWS Error"),
    ],
)
def test_a_bad_target_is_reported_without_its_secret_and_stops_no_other(shop, aws, monkeypatch, address, cause):
    monkeypatch.setenv("TARGET", address.format(port=free_port()))
    shop.segments("ann")
    [problem] = deliver_tables(shop.config({"to": "${TARGET}", **TABLES}, {"to": "copy", **TABLES}), "segment")
    assert problem.startswith("Could not deliver to ${TARGET} (deliver.0)")
    assert cause in problem
    assert "hunter2" not in problem
    assert (shop.folder / "copy" / "user_segments.parquet").exists()
