"""The compose file's services as plain processes on loopback."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nightmill.cli.servers import free_port

DOCKER = Path(__file__).parents[2] / "docker"
PATIENCE = 600
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
FILLED_IN = {
    "NIGHTMILL_LOGIN": 'night:p@ss/w:rd $HOME #%41"',
    "POSTGRES_PASSWORD": 'd@ta/b:se $HOME #%41"?',
    "NIGHTMILL_DASK": "tcp://dask:8786",
    "NIGHTMILL_PROJECT": "/project",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """These tests are run on purpose, so a missing program is a failure."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]}, and `make cluster` needs it"
    return report


@pytest.fixture(scope="session")
def compose(tmp_path_factory):
    """`docker-compose config`, with the example's variables filled in. It needs no engine."""
    if shutil.which("docker-compose") is None:
        pytest.skip("docker-compose is not installed")

    def config(runner_env=None, **changes):
        folder = tmp_path_factory.mktemp("docker")
        shutil.copy(DOCKER / "compose.yaml", folder)
        variables = (DOCKER / "env.example").read_text()
        for name, value in (FILLED_IN | changes).items():
            variables = variables.replace(f"{name}=\n", f"{name}='{value}'\n")
        (folder / ".env").write_text(variables)
        if runner_env:
            (folder / "runner.env").write_text("".join(f"{name}={value}\n" for name, value in runner_env.items()))
        command = ["docker-compose", "--profile", "dask", "config", "--format", "json"]
        env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr)
        return json.loads(done.stdout.replace("$$", "$"))

    return config


class Machine:
    """A process with a working folder, a home and a temporary folder of its own, and none of the test's variables."""

    def __init__(self, folder, command, environment, check=None):
        self.folder, self.log, self._check = folder / "cwd", folder / "log", check
        for name in ("cwd", "home", "tmp"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self._env = {name: os.environ[name] for name in ("PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ}
        self._env |= {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp"), "PYTHONUNBUFFERED": "1"}
        self._env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **environment}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def run(self, *command):
        return subprocess.run(command, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=PATIENCE)

    def healthy(self):
        return self.run(*self._check).returncode == 0

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]
        return []

    def listens_on(self):
        hosts = set()
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                hosts |= {one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN}
        return hosts

    def kill(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self.process.wait()


class Site:
    """Starts services as the compose file says, with only hosts, ports and paths replaced."""

    def __init__(self, folder, services):
        self.folder, self.services, self.machines, self.ports = folder, services, {}, {}
        self.project = folder / "project"
        self.project.mkdir()
        for port in ("4200", "5000", "8786", "8787"):
            self.move(port)

    def move(self, port):
        while (free := str(free_port())) in self.ports.values():
            pass
        self.ports[port] = free

    def here(self, text, name="runner"):
        text = re.sub(rf"\b({'|'.join(self.services)})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"^eth0$", LOOPBACK, text)
        text = re.sub(r"(^|(?<=127\.0\.0\.1:))\d{4}\b", lambda port: self.ports.get(port[0], port[0]), text)
        paths = {"/data": self.folder / name / "data", "/project": self.project}
        return re.sub(r"(?<!\S)(/data|/project)\b", lambda path: str(paths[path[0]]), text)

    def start(self, service, name=None, **more):
        name, given = name or service, self.services[service]
        self.move("8788")
        command, check = (
            [self.here(word, name) for word in words] for words in (given["command"], given["healthcheck"]["test"][1:])
        )
        environment = {key: self.here(value, name) for key, value in given["environment"].items()}
        (self.folder / name / "data").mkdir(parents=True)
        self.machines[name] = Machine(self.folder / name, command, environment | more, check)
        return self.machines[name]

    def command(self, name, *command):
        self.machines[name] = Machine(self.folder / name, command, {})
        return self.machines[name]

    def until(self, what, condition, *needed):
        """Poll for a true value, for as long as the `needed` machines live."""
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            if time.monotonic() > deadline or any(one.process.poll() is not None for one in needed):
                logs = (f"--- {name}\n{one.log.read_text()[-3000:]}" for name, one in self.machines.items())
                pytest.fail("\n".join([f"Gave up waiting for {what}.", *logs]), pytrace=False)
            time.sleep(0.5)
        return found

    def until_healthy(self, *machines):
        for machine in machines:
            self.until(f"the health check of {machine.log.parent.name}", machine.healthy, machine)
            assert machine.listens_on() <= {"127.0.0.1"}, machine.process.args


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    sites = []

    def new(services):
        sites.append(Site(tmp_path_factory.mktemp("site"), services))
        return sites[-1]

    yield new
    for site in sites:
        for machine in reversed(site.machines.values()):
            machine.kill()
