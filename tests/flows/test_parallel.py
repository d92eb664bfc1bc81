import gc
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import LocalCluster
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from pydantic import ValidationError
from threadpoolctl import threadpool_info, threadpool_limits

from nightmill.cli.servers import free_port
from nightmill.flows.engine import cluster
from nightmill.flows.engine.parallel import parallel_map
from nightmill.flows.engine.partition import on_worker
from nightmill.flows.engine.retries import is_transient
from nightmill.lib.config.cluster import scheduler_address
from nightmill.lib.config.model import Config
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.store.fingerprint import code_version

pytestmark = pytest.mark.usefixtures("blank_store")


@contextmanager
def scheduler(workers):
    """In this process, but over TCP, so that everything is pickled."""
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "threads_per_worker": 1, "memory_limit": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, dashboard_address=None, **options) as local:
        yield local


@pytest.fixture(scope="module")
def two_workers():
    with scheduler(2) as local:
        yield local


@pytest.fixture(params=["threads", "dask"])
def config(request, monkeypatch):
    monkeypatch.setattr("nightmill.flows.engine.parallel.usable_cpus", lambda: 3)
    return Config(dask=request.getfixturevalue("two_workers").scheduler_address if request.param == "dask" else None)


def in_task(body):
    """As flows call it: inside a task, here with a parameter that cannot be pickled."""
    inner = task(lambda _: body(), name="inner", cache_policy=NO_CACHE)
    return flow(lambda: inner(threading.Lock()), name="outer")()


def test_results_come_in_order_and_only_a_few_pieces_are_drawn_ahead(config):
    drawn, ahead, results = [], [], []

    def partitions():
        for number in range(9):
            drawn.append(number)
            yield np.full(3, number)

    def work(partition):
        time.sleep(0.1 * (partition[0] == 0))
        partition *= 2
        return partition.sum()

    def body():
        for result in parallel_map(config, "Double")(work, partitions()):
            ahead.append(len(drawn) - len(results))
            results.append(result)

    in_task(body)
    assert results == list(range(0, 54, 6))
    assert max(ahead) == 4


def test_a_piece_gets_one_thread_and_the_caller_keeps_its_own(config):
    import torch

    def threads(_):
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    before = torch.get_num_threads()
    with threadpool_limits(2):
        torch.set_num_threads(2)
        assert in_task(lambda: list(parallel_map(config, "Count")(threads, range(3)))) == [{1}] * 3
        assert threads(None) == {2}
    torch.set_num_threads(before)


def test_finished_pieces_are_not_kept_while_the_flow_goes_on(config):
    seen = []

    def watched(array):
        seen.append(weakref.ref(array))
        return array

    def body():
        results = parallel_map(config, "Add")(lambda partition: partition + 1, (watched(np.zeros(9)) for _ in range(8)))
        assert sum(watched(result).sum() for result in results) == 72
        return sum(reference() is not None for reference in seen)

    gc.disable()
    try:
        assert in_task(body) == 0
    finally:
        gc.enable()


def test_a_users_error_arrives_as_it_was_raised(config):
    def work(partition):
        raise ConfigError(f"partition {partition} is wrong")

    with pytest.raises(ConfigError) as caught:
        in_task(lambda: list(parallel_map(config, "Fail")(work, range(9))))
    assert str(caught.value) == "partition 0 is wrong"


def test_a_worker_with_other_code_does_not_run_its_piece():
    refusal = on_worker("9.9", pytest.fail)
    assert isinstance(refusal, UserError)
    assert f"a worker has nightmill {code_version()}, but this run has 9.9" in str(refusal)


def test_a_scheduler_that_does_not_answer_is_a_passing_fault(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with pytest.raises(UserError, match=r"dask: the scheduler tcp://127.0.0.1:\d+ does not answer") as caught:
        list(parallel_map(Config(dask=f"tcp://127.0.0.1:{free_port()}"), "Sum")(abs, [1]))
    assert is_transient(caught.value)


def test_the_wait_for_workers_ends(monkeypatch):
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 1)
    with scheduler(0) as empty, pytest.raises(UserError, match="had no worker"):
        list(parallel_map(Config(dask=empty.scheduler_address), "Sum")(abs, [1]))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    with pytest.raises(ConfigError, match="extra `dask`"):
        list(parallel_map(Config(dask="tcp://127.0.0.1:8786"), "Sum")(abs, [1]))


@pytest.mark.parametrize("wrong", ["dask", "http://dask:8786", "tcp://dask:99999", "tcp://me:secret@dask:8786"])
def test_what_is_no_address_is_refused(wrong):
    with pytest.raises(ValidationError, match="with its port"):
        Config(dask=wrong)


def test_the_address_may_come_from_a_variable_and_empty_means_none(monkeypatch):
    monkeypatch.delenv("SCHEDULER", raising=False)
    with pytest.raises(ConfigError, match="set the environment variable SCHEDULER"):
        scheduler_address("${SCHEDULER}")
    monkeypatch.setenv("SCHEDULER", "")
    assert scheduler_address("${SCHEDULER}") is scheduler_address(Config(dask="").dask) is None
    monkeypatch.setenv("SCHEDULER", "dask:8786")
    assert scheduler_address(Config(dask="${SCHEDULER}").dask) == "dask:8786"
