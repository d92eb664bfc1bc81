from pathlib import Path

import pytest
import yaml

from nightmill.lib.core.servers import Servers


@pytest.fixture(scope="module")
def services(compose):
    return compose()["services"]


@pytest.mark.parametrize("variable", ["POSTGRES_PASSWORD", "NIGHTMILL_LOGIN", "NIGHTMILL_PROJECT"])
def test_nothing_starts_on_a_default(compose, variable):
    with pytest.raises(ValueError, match=f"{variable} is missing a value: put .* in docker/.env"):
        compose(**{variable: ""})


def test_odd_characters_reach_the_servers_and_no_command_line(compose):
    odd = 'a$b ${c} #d"e\\f@g/h'
    services = compose(POSTGRES_PASSWORD=odd)["services"]
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == odd
    assert services["mlflow"]["environment"]["PGPASSWORD"] == services["prefect"]["environment"]["PGPASSWORD"] == odd
    assert not any(odd in word for service in services.values() for word in service.get("command") or ())


def test_only_the_two_uis_are_published_and_on_loopback(services):
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", ())}
    assert published == {"prefect": "127.0.0.1", "mlflow": "127.0.0.1"}


def test_links_name_the_published_ports(compose, monkeypatch):
    for name, value in compose(MLFLOW_PORT="5999")["services"]["runner"]["environment"].items():
        monkeypatch.setenv(name, value)
    servers = Servers(**yaml.safe_load((Path(__file__).parents[2] / "docker/nightmill.yaml").read_text())["servers"])
    assert (servers.url("mlflow"), servers.link("mlflow")) == ("http://mlflow:5000", "http://127.0.0.1:5999")


def test_every_service_has_a_health_check(services):
    checked = {name for name, service in services.items() if service["healthcheck"]["test"][0] == "CMD"}
    assert checked == services.keys() == {"postgres", "prefect", "mlflow", "runner", "dask", "worker"}


def test_dask_is_a_profile_without_folders_secrets_or_a_way_out(compose):
    config = compose(runner_env={"AWS_SECRET_ACCESS_KEY": "dummy"})
    assert config["networks"]["cluster"]["internal"]
    for service in (config["services"][name] for name in ("dask", "worker")):
        assert (service["profiles"], list(service["networks"]), service.get("volumes")) == (["dask"], ["cluster"], None)
        assert set(service["environment"].values()) == {"1", "true", "false", ""}
