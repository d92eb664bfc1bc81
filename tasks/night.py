"""A night: the parent run in MLflow, and which flows may still run after others have failed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from nightmill.lib.config.model import Config, Flow
from nightmill.lib.config.plan import NEEDS, chosen_flows
from nightmill.lib.errors import PassingError
from nightmill.lib.report.page import write_report
from nightmill.lib.store.fingerprint import code_version
from nightmill.lib.store.releases import Outcome
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import store_uri
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.tasks import attempts
from nightmill.tasks.deadline import deadline
from nightmill.tasks.deliver import send_alerts
from nightmill.tasks.liveness import alive
from nightmill.tasks.request import Request, Unsuccessful
from nightmill.tasks.tracking import describe, is_scheduled, night_name, outcome_lines, tracked


@dataclass
class Night:
    workspace: Workspace
    flows: list[Flow]
    outcomes: list[Outcome] = field(default_factory=list)

    def runnable(self) -> Iterator[Flow]:
        """The flows in order. One that cannot work, given the outcomes so far, is recorded as not run."""
        for flow in self.flows:
            reason = self._obstacle(flow)
            if reason is None:
                yield flow
                continue
            self.outcomes.append(attempts.record(self.workspace, Outcome(flow=flow, status="not run", headline=reason)))

    def _obstacle(self, flow: Flow) -> str | None:
        # After a refused file or a held model, what is in service is sound, and the later flows go on from that.
        for earlier in self.outcomes:
            if earlier.flow in NEEDS.get(flow, ()):
                if earlier.status == "failed":
                    return f"{earlier.flow} failed"
                if earlier.release is None:
                    return f"{earlier.flow} has released nothing yet"
        return None


@contextmanager
def night(request: Request, names: list[Flow]) -> Iterator[Night]:
    """Each flow reports its own failure. This reports one of the night itself, such as a full disk at its start."""
    config = request.load()
    tonight = Night(Workspace.of(config), chosen_flows(config, names))
    try:
        with _tracked_night(config, request, tonight):
            yield tonight
    except Unsuccessful:
        raise
    except Exception as error:
        outcome = attempts.failure("nightly", error)
        send_alerts(config, outcome)
        raise Unsuccessful([outcome]) from error


@contextmanager
def _tracked_night(config: Config, request: Request, tonight: Night) -> Iterator[None]:
    name = night_name(config)
    experiment = _experiment(tonight.workspace, config.name)
    with deadline(config), alive(tonight.workspace), tracked(experiment, config, "nightly") as run:
        run.log_params(
            {"flows": ", ".join(tonight.flows), "as_of": request.cutoff(config), "code_version": code_version()}
        )
        yield
        outcomes = tonight.outcomes
        run.log_metrics({f"{outcome.flow}_seconds": outcome.seconds for outcome in outcomes})
        well = all(outcome.succeeded or outcome.status == "not run" for outcome in outcomes)
        describe(run, name, "done" if well else "needs attention", outcome_lines(outcomes))
        if not request.trial:
            run.client.log_artifact(run.run_id, str(write_report(config)))
        if not well:
            raise Unsuccessful(outcomes)


def _experiment(workspace: Workspace, name: str) -> Experiment:
    for pause in attempts.PAUSES if is_scheduled() else ():
        try:
            return _open(workspace, name)
        except PassingError:
            time.sleep(pause)
    return _open(workspace, name)


def _open(workspace: Workspace, name: str) -> Experiment:
    experiment = open_experiment(workspace, name)
    # The night outlasts any restart of the workspace's MLflow server, so its own run goes straight to the database.
    return experiment if workspace.existing.mlflow_url else replace(experiment, tracking_uri=store_uri(workspace))
