"""The steps that all flows share: pin the inputs, skip when nothing changed, track, check and release."""

import math
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from mlflow.entities import LoggedModelOutput
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.config.model import Flow
from nightmill.lib.config.plan import plans
from nightmill.lib.core.now import find_now
from nightmill.lib.errors import ConfigError, UserError
from nightmill.lib.memory import release_memory
from nightmill.lib.progress import console
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import code_version
from nightmill.lib.store.releases import Manifest, Outcome, Releases, Status
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.registry import log_model
from nightmill.lib.tracking.run import TrackedRun
from nightmill.tasks.attempts import is_passing
from nightmill.tasks.basis import Basis, pin_basis
from nightmill.tasks.deliver import deliver_tables
from nightmill.tasks.job import Job, Result
from nightmill.tasks.request import Request, Unsuccessful
from nightmill.tasks.retention import tidy
from nightmill.tasks.service import follow, sole_writer
from nightmill.tasks.tracking import describe, is_scheduled, tracked

VERDICTS: Mapping[Status, str] = {
    "released": "It was put in service: no check held it back, and what was in service was not found better.",
    "unchanged": "Nothing was put in service, since inputs, settings and code have not changed.",
    "trial": "Nothing was put in service, since this was a trial.",
    "no better": "It was not put in service, since the release in service did as well.",
    "held": "It was not put in service, since a check failed.",
    "refused": "Some input was turned away. The rest was taken.",
    "undelivered": "A destination lacks the release in service. The next run sends it again.",
    "failed": "The run failed, and what was in service before stays whole.",
}


@dataclass(frozen=True)
class Turn:
    """A flow's run from the inside: it ends with `skip` or `release`."""

    job: Job
    basis: Basis
    experiment: Experiment
    why_trial: str | None
    """Set where the run is a trial although none was asked for."""
    started: float

    @property
    def releases(self) -> Releases:
        return self.job.workspace.releases(self.job.flow)

    @property
    def unchanged(self) -> bool:
        """Whether the same inputs, settings and code made the release in service, or already lost against it."""
        job = self.job
        if job.force or (job.trial and not self.why_trial):
            return False
        return self.basis.is_settled(job.flow, self.releases)

    def skip(self) -> Outcome:
        assert self.job.previous is not None
        return self._end("unchanged", self.job.previous.manifest().headline, ())

    def release(self, result: Result) -> Outcome:
        """Track the result, and put the draft in service unless something speaks against that."""
        job, basis = self.job, self.basis
        model_id = _track(self.experiment, job, result)
        notes = result.notes
        status: Status
        if job.flow == "ingest":
            basis = pin_basis("ingest", job.config, job.workspace, job.workspace.lake.versions(), job.as_of)
            status = "unchanged" if basis.is_settled(job.flow, self.releases) else "released"
            self.experiment.log_tables_used(job.run, basis.inputs, "ingested")
        elif result.problems and not job.force and not job.trial:
            status, notes = "held", (*result.problems, "--force releases it all the same.", *notes)
        elif job.trial:
            reasons = (self.why_trial, *result.problems, result.no_better)
            status, notes = "trial", (*filter(None, reasons), *notes)
        elif result.no_better and job.previous and not job.force:
            status, notes = "no better", (result.no_better, *notes)
        else:
            status, notes = "released", (*(f"Forced, although: {problem}" for problem in result.problems), *notes)
        turn = replace(self, basis=basis)
        if status == "released":
            _publish(self.experiment, job, turn._manifest(result, model_id))
        return turn._end(
            "refused" if result.refused else status, result.headline, (*result.refused, *notes), result.passing
        )

    def _manifest(self, result: Result, model_id: str | None) -> Manifest:
        job = self.job
        return Manifest(
            flow=job.flow,
            number=job.number,
            replaces=job.previous.manifest().number if job.previous else None,
            created=datetime.now(UTC),
            as_of=job.now,
            fingerprint=self.basis.digest(),
            code_version=code_version(),
            inputs=dict(self.basis.inputs),
            upstream=self.basis.upstream_number,
            settings=self.basis.plan.settings,
            headline=result.headline,
            metrics={name: float(value) for name, value in result.metrics.items() if math.isfinite(value)},
            run_id=job.run.run_id,
            model_id=model_id,
        )

    def _end(self, status: Status, headline: str, notes: tuple[str, ...], passing: bool = False) -> Outcome:
        job = self.job
        # A pinned flow's runs are trials, but what is in service must still reach a destination that was down.
        if (self.why_trial or not job.trial) and (faults := deliver_tables(job.config, job.flow)):
            status, notes = status if status in ("held", "refused") else "undelivered", (*faults, *notes)
        outcome = Outcome(flow=job.flow, status=status, headline=headline, notes=notes, passing=passing)
        outcome = _record(self.releases, self.job.run, outcome, self.started, self.basis.digest())
        if not outcome.succeeded:
            raise Unsuccessful([outcome])
        return outcome


@contextmanager
def opened(flow: Flow, request: Request) -> Iterator[Turn]:
    """Take the flow's lock, finish what a crash left undone, start the MLflow run and pin the inputs."""
    config = request.load()
    plan, workspace, started = plans(config)[flow], Workspace.of(config), time.monotonic()
    releases = workspace.releases(flow)
    console.print(f"Running {flow}", style="dim")
    with sole_writer(workspace, flow):
        experiment = open_experiment(workspace, config.name)
        with tracked(experiment, config, flow) as run:
            try:
                follow(experiment, config, flow)
                why_trial = None if request.trial else _implied_trial(releases, flow, request.cutoff(config))
                versions = workspace.lake.versions() if plan.tables else {}
                basis = pin_basis(flow, config, workspace, versions, request.cutoff(config))
                job = _job(flow, basis, workspace, request, run, trial=request.trial or why_trial is not None)
                run.log_params({**plan.settings, "seed": config.seed, "as_of": job.now, "code_version": code_version()})
                experiment.log_tables_used(run, job.inputs, "training")
                yield Turn(job, basis, experiment, why_trial, started)
            except Unsuccessful:
                raise
            except Exception as error:
                releases.discard_draft()  # On a full disk, that makes room for the record.
                message, wrong_config = _explain(error, workspace, flow), isinstance(error, ConfigError)
                failure = Outcome(
                    flow=flow, status="failed", headline=message, wrong_config=wrong_config, passing=is_passing(error)
                )
                raise Unsuccessful([_record(releases, run, failure, started, None)]) from error
            finally:
                releases.discard_draft()
                release_memory()


def _implied_trial(releases: Releases, flow: Flow, as_of: datetime | None) -> str | None:
    pointer = releases.pointer()
    if pointer is None:
        return None
    if pointer.pinned:
        return f"{flow} is pinned to release {pointer.release}; `nightmill resume {flow}` lifts the pin."
    served = releases.folder(pointer.release).manifest().as_of
    if as_of and served and as_of < served:
        return f"--as-of is earlier than release {pointer.release}, which stands at {served:%Y-%m-%d %H:%M} UTC."
    return None


def _job(flow: Flow, basis: Basis, workspace: Workspace, request: Request, run: TrackedRun, trial: bool) -> Job:
    releases, inputs, as_of = workspace.releases(flow), basis.inputs, basis.as_of
    return Job(
        flow=flow,
        config=basis.config,
        workspace=workspace,
        inputs=inputs,
        as_of=as_of,
        now=(as_of or _now(workspace, inputs)) if inputs else None,
        draft=releases.start_draft(),
        number=releases.next_number(),
        previous=releases.in_service(),
        upstream=basis.upstream,
        run=run,
        force=request.force,
        trial=trial,
        scheduled=is_scheduled(),
        verdicts=basis.verdicts,
    )


def _now(workspace: Workspace, inputs: Mapping[str, int]) -> datetime | None:
    with workspace.lake.connect(inputs) as db:
        return find_now(db, [table for table in inputs if table not in ("users", "items")])


@task(name="Log to MLflow", cache_policy=NO_CACHE)
def _track(experiment: Experiment, job: Job, result: Result) -> str | None:
    job.run.log_metrics(result.metrics)
    if any(job.draft.plots.iterdir()):
        job.run.client.log_artifacts(job.run.run_id, str(job.draft.plots), "plots")
    if not any(job.draft.model.iterdir()) or (result.problems and not job.force):
        return None
    model_id = log_model(experiment, job.run.run_id, job.flow, job.draft.model)
    job.run.client.log_outputs(job.run.run_id, [LoggedModelOutput(model_id, step=0)])
    return model_id


@task(name="Release", cache_policy=NO_CACHE)
def _publish(experiment: Experiment, job: Job, manifest: Manifest) -> None:
    job.workspace.releases(job.flow).publish(job.draft, manifest)
    follow(experiment, job.config, job.flow)
    tidy(experiment, job.config, job.flow)


def _record(releases: Releases, run: TrackedRun, outcome: Outcome, started: float, digest: str | None) -> Outcome:
    pointer = releases.pointer()
    outcome = outcome.model_copy(
        update={
            "release": pointer.release if pointer else None,
            "run_id": run.run_id,
            "fingerprint": digest,
            "seconds": time.monotonic() - started,
        }
    )
    releases.record(outcome)
    label = f"release {outcome.release}" if outcome.status == "released" else outcome.status
    describe(
        run, f"{outcome.flow}: {label}", outcome.status, [outcome.headline, VERDICTS[outcome.status], *outcome.notes]
    )
    return outcome


def _explain(error: Exception, workspace: Workspace, flow: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    log = workspace.logs / f"{flow}-error.log"
    write_text(log, "".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {error} (details are in {log})"
