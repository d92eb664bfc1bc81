import re

import pytest

from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError

EVENTS = "sources: [{table: events, path: orders.csv}]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "nightmill.yaml").write_text(text)
        return load_project(tmp_path / "nightmill.yaml", overrides).config

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EVENTS + "segmnet:", "unknown key 'segmnet'; did you mean 'segment'?"),
        (EVENTS + "recommend: {horizon: 3}", "recommend: unknown key 'horizon'; did you mean 'horizon_days'?"),
        (EVENTS + "recommend: {n: 0}", "recommend.n: should be greater than or equal to 1 (found '0')"),
        (EVENTS + "recommend: {repeats: maybe}", "recommend.repeats: should be 'auto', or should be a valid boolean"),
        (EVENTS + "segment: {k: 1}", "segment.k: expected auto or a whole number from 2 to 100"),
        (EVENTS + "segment: yes", "segment: should hold `key: value` settings"),
        (EVENTS + "timezone: London", "'London' is not a time zone"),
        (EVENTS + "schedules: {nightly: daily}", "schedules.nightly: 'daily' is not a cron line"),
        (EVENTS + "schedules: {refresh: 0 * * * *}", "refresh is off: add a `recommend` section"),
        (EVENTS + "servers: {mlflow_port: 4200}", "both 4200"),
        (EVENTS + "detect: {a: {table: load}}", "`detect` reads the table 'load', but `sources` feed events"),
        (EVENTS + "seed: 1\nseed: 2", "line 3: 'seed' is given twice"),
        (EVENTS + "name: a/b", "'a/b' cannot name models"),
        ("sources:\n  - table: events\n    path: *.csv", "line 3"),
        ("sources: [{table: events}]", "sources.0: give either `path`"),
        ("sources: &all [*all]", "sources.0: should hold `key: value` settings"),
        (
            "sources: [{table: users, path: a}]\nrecommend:",
            "`recommend` has no table that it can work on; `sources` feed users",
        ),
        ("sources: [{table: Rejects, path: a}]", "a flow writes the table 'Rejects'"),
        ("sources: [{table: anomaly_history, path: a}]", "a flow writes the table 'anomaly_history'"),
        ("- name", "must hold `key: value` lines"),
        ("", "turns no flow on"),
    ],
)
def test_a_wrong_config_is_refused_with_its_file_and_cause(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        load(text)
    assert "nightmill.yaml" in str(error.value)


@pytest.mark.parametrize("name", ["007", "1e3", "1.10", "no", "on", "2024", "1_000", "0x1F", "12:30", "2024-03-01"])
def test_ids_and_column_names_stay_as_written(load, name):
    config = load(
        f"""
        name: {name.replace(":", "")}
        sources:
          - {{table: events, path: {name}, header: [{name}, null], columns: {{user_id: {name}}}}}
          - {{table: users, path: users.csv, columns: {{{name}: age}}}}
        segment: {{features: [{name}]}}
        detect: {{{name}: {{table: events, entity: {name}, features: {name}}}}}
        recommend: {{blocked: [{name}], weights: {{{name}: 2}}}}
        """
    )
    events, users = config.sources
    assert config.name == name.replace(":", "")
    assert (events.path, events.header, events.columns) == (name, (name, "null"), {"user_id": name})
    assert users.columns == {name: "age"}
    assert config.segment.features == config.detect[name].features == config.recommend.blocked == (name,)
    assert config.detect[name].entity == name
    assert config.recommend.weights == {name.lower(): 2}
    for value in (name, f"[{name}]"):
        assert load(EVENTS, f"recommend.blocked={value}").recommend.blocked == (name,)


def test_numbers_and_truth_values_get_their_types(load):
    config = load(
        EVENTS + "seed: 010\nsegment: {k: 6}\n"
        "recommend: {repeats: no, like_at: 3.5, horizon_days: 1e2, max_per_category: null, blocked: }\n"
        "policy: {steps: 20_000, env_args: {states: 8, misstep: 0.1, wind: true, map: '8'}}",
        "policy.env_args.start=3",
    )
    assert (config.seed, config.segment.k, config.policy.steps) == (10, 6, 20_000)
    assert (config.recommend.repeats, config.recommend.like_at, config.recommend.horizon_days) == (False, 3.5, 100)
    assert (config.recommend.max_per_category, config.recommend.blocked) == (None, ())
    assert config.policy.env_args == {"states": 8, "misstep": 0.1, "wind": True, "map": "8", "start": 3}


def test_sources_can_share_settings_by_an_anchor(load):
    config = load("sources: [&eu {table: events, path: a, decimal: ','}, {<<: *eu, path: b}]")
    assert [(source.path, source.decimal) for source in config.sources] == [("a", ","), ("b", ",")]


def test_set_reaches_into_lists_and_turns_sections_on(load):
    overrides = "sources.0.path=*.csv", "sources.0.delimiter=|", "segment.k=6", "schedules.segment=*/5 * * * *"
    config = load(EVENTS, *overrides)
    assert (config.sources[0].path, config.sources[0].delimiter, config.segment.k) == ("*.csv", "|", 6)
    assert config.schedules == {"segment": "*/5 * * * *"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("segment.k", "--set takes dotted.key=value"),
        ("sources.1.path=a", "no place 'sources.1.path'"),
        ("sources.0.path.x=a", "no place 'sources.0.path.x'"),
        ("segment.kk=3", "did you mean 'k'?"),
        ("segment.features=[a", "--set segment.features, line 1"),
    ],
)
def test_a_wrong_override_is_refused(load, override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(EVENTS, override)


def test_the_config_is_the_named_one_else_the_variables_else_the_folders(tmp_path, monkeypatch):
    (tmp_path / "far").mkdir()
    for name, file in {"here": "nightmill.yaml", "variable": "far/a.yaml", "named": "b.yaml"}.items():
        (tmp_path / file).write_text(f"name: {name}\npolicy:")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NIGHTMILL_CONFIG", raising=False)
    assert load_project().config.name == "here"
    monkeypatch.setenv("NIGHTMILL_CONFIG", "far/a.yaml")
    assert load_project().config.workspace_root == (tmp_path / "far" / "workspace").resolve()
    assert load_project("b.yaml").config.name == "named"


def test_empty_sections_turn_flows_on_in_dependency_order(load):
    def chosen(text, *names):
        return [spec.name for spec in load_project(load(text).file).chosen(names)]

    everything = EVENTS + "policy:\nrecommend:\ndetect:\nsegment:"
    assert chosen(everything) == ["ingest", "segment", "detect", "train", "refresh", "policy"]
    assert chosen(everything, "refresh", "ingest") == ["ingest", "refresh"]
    assert chosen(EVENTS, "nightly") == ["ingest"]
