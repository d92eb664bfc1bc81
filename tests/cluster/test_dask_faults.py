"""What can go wrong with real workers. The tests share a scheduler, and the last one ends it."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from prefect import flow
from prefect.settings import temporary_settings

from nightmill.cli.servers import free_port
from nightmill.flows.engine import cluster
from nightmill.flows.engine.parallel import parallel_map
from nightmill.flows.engine.retries import is_transient
from nightmill.lib.config.model import Config
from nightmill.lib.core.errors import UserError


@pytest.fixture(scope="module")
def site(compose, new_site, blank_store):
    site = new_site(compose()["services"])
    site.until_healthy(site.start("dask", DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1"))
    site.until_healthy(site.start("worker"))
    return site


@pytest.fixture
def client(site):
    with Client(site.here("tcp://dask:8786"), set_as_default=False) as client:
        client.wait_for_workers(1, timeout=300)
        yield client


def each(site, work, partitions, **settings):
    @flow
    def spreading():
        with temporary_settings(settings):
            return [
                np.max(result)
                for result in parallel_map(Config(dask=site.here("tcp://dask:8786")), "Try")(work, partitions)
            ]

    return spreading()


def test_big_pieces_leave_nothing_behind_and_need_no_prefect_server(site, client):
    processes = [psutil.Process(), *site.machines["dask"].family(), *site.machines["worker"].family()]
    nowhere = {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}

    def megabytes_after(count):
        partitions = (np.full(5_000_000, number) for number in range(count))
        assert each(site, lambda partition: partition + 1, partitions, **nowhere) == list(range(1, count + 1))
        return np.array([process.memory_info().rss for process in processes]) / 1e6

    before = megabytes_after(2)
    growth = megabytes_after(10) - before
    # The partitions are 400 MB in all, and so are the results.
    assert growth.max() < 200, growth


def test_an_unforeseen_error_comes_with_the_workers_traceback(site):
    with pytest.raises(ZeroDivisionError) as caught:
        each(site, lambda partition: 1 / partition, [0])
    assert "in <lambda>" in caught.value.__notes__[0]


def test_a_worker_with_other_code_is_refused(site, client, tmp_path):
    (tmp_path / "nightmill/lib/store").mkdir(parents=True)
    (tmp_path / "nightmill/__init__.py").touch()
    (tmp_path / "nightmill/lib/store/fingerprint.py").write_text("def code_version(): return '0.0.1+old'")
    old = site.start("worker", "old", PYTHONPATH=str(tmp_path))
    client.wait_for_workers(2, timeout=300)
    with pytest.raises(UserError, match=r"dask: the worker tcp://\S+ has nightmill 0\.0\.1\+old, but this run has"):
        each(site, abs, [1])
    old.kill()


def test_a_piece_that_kills_its_workers_is_named(site):
    with pytest.raises(UserError, match=r"died while they ran 'Try'.*--memory-limit"):
        each(site, lambda _: os.kill(os.getpid(), signal.SIGKILL), [1])


def test_the_wait_ends_when_the_last_worker_has_gone(site, client, monkeypatch):
    def partitions():
        yield 1
        site.machines["worker"].process.terminate()
        site.machines["worker"].process.wait()
        monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 3)

    with pytest.raises(UserError, match="had no worker"):
        each(site, lambda _: time.sleep(600), partitions())


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["silent", "dead"])
def test_a_scheduler_that_goes_away_midway_is_a_passing_fault(site, monkeypatch, fault):
    scheduler = site.machines["dask"].process
    site.until_healthy(worker := site.start("worker", fault.name))

    def work(_):
        Path("holding").touch()
        time.sleep(600)

    def partitions():
        yield 1
        site.until("the partition to start", (worker.folder / "holding").exists, worker)
        monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 1)
        scheduler.send_signal(fault)

    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)
    with pytest.raises(UserError, match="does not answer") as caught:
        each(site, work, partitions())
    assert is_transient(caught.value)
    worker.kill()
    scheduler.send_signal(signal.SIGCONT)
