import pytest

from nightmill.flows.engine.project import load_project
from nightmill.lib.config.load import recorded_override
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.secrets import scrubbed


@pytest.mark.parametrize(
    "address",
    [
        "http://hunter2@host/a",
        "redis://ann:hunter%32@host",
        "http://host/a?b=1&code=hunter2#c",
        "http://host/a#hunter2",
        "mssql:///?odbc_connect=Server%3Dhost%3BKey%3D%7Bhunter2%7D",
    ],
)
def test_a_librarys_message_loses_logins_and_query_values(monkeypatch, address):
    monkeypatch.setenv("ADDRESS", address)
    for template in (address, "${ADDRESS}"):
        assert scrubbed("127.0.0.1 refused 'hunter2'", [template]) == "127.0.0.1 refused '***'"


@pytest.mark.parametrize(
    "override",
    [
        "sources.0.headers=X-Pass: hunter2",
        "sources.0.headers.X-Pass=[hunter2]",
        "sources.0.path=[http://host/a?code=hunter2]",
        "sources.0=http://hunter2@host/a",
        "sources={table: events, headers: {X-Pass: hunter2}}",
    ],
)
def test_neither_an_error_nor_prefect_gets_a_sources_value(tmp_path, override):
    (tmp_path / "nightmill.yaml").write_text("sources: [{table: events, path: in}]")
    with pytest.raises(ConfigError, match="sources") as refusal:
        load_project(tmp_path / "nightmill.yaml", [override])
    assert "hunter2" not in str(refusal.value).replace(str(tmp_path), "") + recorded_override(override)
