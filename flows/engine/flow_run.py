"""A run that has work: track it, call the flow's body, check the result, release and deliver it."""

import gc
import math
import shlex
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, ParamSpec, TypeVar

from mlflow.entities import LoggedModelOutput
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from nightmill.flows.engine import handover
from nightmill.flows.engine.context import Result, RunContext, RunInputs, RunOptions, Unsuccessful
from nightmill.flows.engine.delivery import deliver_tables
from nightmill.flows.engine.project import Project
from nightmill.flows.engine.release import follow
from nightmill.flows.engine.retention import apply_retention
from nightmill.flows.engine.retries import failure
from nightmill.flows.engine.spec import FlowSpec
from nightmill.flows.engine.staleness import is_unchanged, pin_inputs, record
from nightmill.flows.engine.tracking import describe, tracked
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import find_now
from nightmill.lib.core.plugins import check_types
from nightmill.lib.ingest.ledger import files_since
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import code_version
from nightmill.lib.store.outputs import check_tables
from nightmill.lib.store.releases import Manifest, Outcome, Status
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.registry import log_model
from nightmill.lib.tracking.run import TrackedRun

P = ParamSpec("P")
T = TypeVar("T")

FORCED = "It was put in service with --force, although a check failed."
MOST_FILES = 10
EXPLANATIONS: Mapping[Status, str] = {
    "released": "It was put in service: no check held it back, and what was in service was not found better.",
    "unchanged": "Nothing was put in service, since nothing has changed since the last run.",
    "trial": "Nothing was put in service, since this was a trial.",
    "no better": "It was not put in service, since the release in service did as well.",
    "held": "It was not put in service, since a check failed.",
    "refused": "Some input was refused. Any other input was ingested.",
    "undelivered": "A destination lacks the release in service. The next run sends it again.",
    "failed": "The run failed, and what was in service before stays whole.",
}


class FlowRun:
    """The caller holds the flow's lock."""

    def __init__(self, project: Project, spec: FlowSpec[Any], options: RunOptions) -> None:
        self.project, self.spec, self.options, self.started = project, spec, options, time.monotonic()
        self.releases = project.workspace.releases(spec.name)
        self.experiment: Experiment = open_experiment(project.workspace, project.config.name)

    def execute(self, attempts: list[str]) -> Outcome:
        """`attempts` has the MLflow run ids of earlier attempts, and gets this one's."""
        handover.drop_all_but(self.spec.upstream)
        with tracked(self.experiment, self.project.config, self.spec.name) as mlflow:
            cause = None
            attempts.append(mlflow.run_id)
            try:
                follow(self.project, self.spec, self.experiment)
                outcome = self._work(mlflow, attempts)
            except Exception as error:
                outcome, cause = self._failure(error), error
            finally:
                self.releases.discard_draft()
                gc.collect(1)  # A cycle may hold large arrays. The oldest generation is the libraries'.
                release_memory()
            ids = {"run_id": mlflow.run_id, **self._ids(), "seconds": time.monotonic() - self.started}
            outcome = record(self.project, self.options, outcome.model_copy(update=ids))
            label = f"release {outcome.release}" if outcome.status == "released" else outcome.status
            label += ", forced" if outcome.forced else ""
            lines = [outcome.headline, FORCED if outcome.forced else EXPLANATIONS[outcome.status], *outcome.notes]
            describe(mlflow, f"{outcome.flow}: {label}", outcome.status, lines)
            if not outcome.succeeded:
                raise Unsuccessful([outcome]) from cause
        shutil.rmtree(self.releases.checkpoints, ignore_errors=True)
        return outcome

    def _work(self, mlflow: TrackedRun, attempts: list[str]) -> Outcome:
        run = pin_inputs(self.project, self.spec, self.options)
        why_trial = None if self.options.trial else self._implied_trial(run)
        context = self._context(run, mlflow, trial=self.options.trial or why_trial is not None)
        mlflow.log_params({**run.params, "seed": run.config.seed, "as_of": context.now, "code_version": code_version()})
        result = self._call_body(context)
        if self.spec.writes_lake:
            run = pin_inputs(self.project, self.spec, self.options)
        self.experiment.log_tables_used(mlflow, run.inputs, "ingested" if self.spec.writes_lake else "training")
        model_id = _task("Log to MLflow", self._log)(context, result)
        status, notes = self._decide(run, context, result, why_trial)
        if forced := status == "released" and bool(result.problems):
            result = replace(result, warnings=(*result.problems, *result.warnings))
        if status == "released":
            manifest = _manifest(run, context, result, model_id).model_copy(update={**self._ids(), "forced": forced})
            _task("Release", self._release)(context, manifest)
        elif status == "unchanged" and run.previous and (served := run.previous.manifest()).run_id in attempts:
            status, result = "released", replace(result, headline=served.headline)  # The retry added nothing to it.
        # A pinned flow's runs are trials, but what is in service must still reach a destination that was down.
        delivers = not self.options.trial and any(self.spec.outputs.keys() & one.tables for one in run.config.deliver)
        faults = _task("Deliver", self._deliver)() if delivers else []
        status = "refused" if result.refused else "undelivered" if faults and status != "held" else status
        return Outcome(
            flow=run.flow,
            status=status,
            headline=result.headline,
            notes=(*faults, *result.refused, *notes, *result.warnings, *result.notes),
            warnings=result.warnings if status in ("released", "unchanged", "no better") else (),
            forced=forced,
            transient=result.transient,
            fingerprint=run.fingerprint,
        )

    def _ids(self) -> dict[str, str]:
        return {"experiment_id": self.experiment.experiment_id, "flow_run_id": str(flow_run.id)}

    def _call_body(self, context: RunContext[Any]) -> Result:
        """What a plug-in hands back is checked before anything is released."""
        try:
            result = self.spec.body(context)
        except SystemExit as exit:
            raise UserError(f"{context.flow} called sys.exit: {exit.code}") from None
        if not isinstance(result, Result):
            raise UserError(f"{context.flow} must return a Result, not {type(result).__name__}.")
        check_types(result)
        holders = [column.name for column in self.spec.user_columns([context.params])]
        check_tables(context.draft.tables(), self.spec.outputs, holders)
        return result

    def _context(self, run: RunInputs[Any], mlflow: TrackedRun, trial: bool) -> RunContext[Any]:
        now, checkpoints = None, self.releases.checkpoints / run.fingerprint
        if self.spec.tables and not (now := run.as_of):
            with run.workspace.lake.connect(run.inputs) as db:
                now = find_now(db, [table for table in run.inputs if table not in ("users", "items")])
        if not checkpoints.exists():
            shutil.rmtree(checkpoints.parent, ignore_errors=True)
        return RunContext(
            **vars(run),
            now=now,
            draft=self.releases.start_draft(),
            number=self.releases.next_number(),
            checkpoints=checkpoints,
            mlflow=mlflow,
            force=self.options.force,
            trial=trial,
        )

    def _implied_trial(self, run: RunInputs[Any]) -> str | None:
        if not (pointer := self.releases.pointer()):
            return None
        if pointer.pinned:
            return f"{run.flow} is pinned to release {pointer.release}; `nightmill resume {run.flow}` lifts the pin."
        served = self.releases.folder(pointer.release).manifest().as_of
        if run.as_of and served and run.as_of < served:
            return f"--as-of is earlier than release {pointer.release}, which stands at {served:%Y-%m-%d %H:%M} UTC."
        return None

    def _decide(
        self, run: RunInputs[Any], context: RunContext[Any], result: Result, why_trial: str | None
    ) -> tuple[Status, list[str]]:
        if self.spec.writes_lake:
            return "unchanged" if is_unchanged(self.spec, run) else "released", []
        if context.trial:
            return "trial", list(filter(None, (why_trial, *result.problems, result.no_better)))
        if result.problems and not context.force:
            force = f"If the change is real, release it with `nightmill run {run.flow} --force`."
            return "held", [*result.problems, *_suspect_files(run), force]
        if result.no_better and run.previous and not context.force:
            return "no better", [result.no_better]
        return "released", []

    def _log(self, context: RunContext[Any], result: Result) -> str | None:
        """Returns the model's id, if the flow has a model that passed its checks."""
        mlflow, draft = context.mlflow, context.draft
        mlflow.log_metrics(result.metrics)
        if any(draft.plots.iterdir()):
            mlflow.client.log_artifacts(mlflow.run_id, str(draft.plots))  # MLflow compares only top-level files.
        if not any(draft.model.iterdir()) or (result.problems and not context.force):
            return None
        if not self.spec.model:
            raise UserError(f"{context.flow} wrote model files, but its spec names no `model`.")
        model_id = log_model(self.experiment, mlflow.run_id, context.flow, self.spec.model, draft.model)
        mlflow.client.log_outputs(mlflow.run_id, [LoggedModelOutput(model_id, step=0)])
        return model_id

    def _release(self, context: RunContext[Any], manifest: Manifest) -> None:
        self.releases.publish(context.draft, manifest)
        follow(self.project, self.spec, self.experiment)
        apply_retention(self.project, self.spec, self.experiment)

    def _deliver(self) -> list[str]:
        return deliver_tables(self.project, self.spec.name)

    def _failure(self, error: Exception) -> Outcome:
        outcome = failure(self.spec.name, error)
        self.releases.discard_draft()  # On a full disk, that makes room for the log.
        if isinstance(error, UserError):
            return outcome
        log = self.project.workspace.logs / f"{self.spec.name}-error.log"
        write_text(log, "".join(traceback.format_exception(error)))
        return outcome.model_copy(update={"headline": f"{type(error).__name__}: {error} (details are in {log})"})


def _task(name: str, step: Callable[P, T]) -> Callable[P, T]:
    return Task(step, name, cache_policy=NO_CACHE)


def _suspect_files(run: RunInputs[Any]) -> list[str]:
    """A damaged export is among the files that were ingested since the release in service."""
    before = run.previous.manifest().inputs if run.previous else {}
    changed = [table for table, version in run.inputs.items() if before.get(table, version) != version]
    names = [name for table in changed for name in files_since(run.workspace.lake, table, before[table])]
    if not names:
        return []
    more = f", and {len(names) - MOST_FILES:,} more" if len(names) > MOST_FILES else ""
    return [
        f"Ingested since the release in service: {', '.join(names[:MOST_FILES])}{more}. "
        f"If a file is damaged, take it back, as with `nightmill retract {shlex.quote(names[0])}`."
    ]


def _manifest(run: RunInputs[Any], context: RunContext[Any], result: Result, model_id: str | None) -> Manifest:
    return Manifest(
        flow=run.flow,
        number=context.number,
        replaces=run.previous.manifest().number if run.previous else None,
        created=datetime.now(UTC),
        as_of=context.now,
        fingerprint=run.fingerprint,
        code_version=code_version(),
        inputs=dict(run.inputs),
        upstream=run.upstream.manifest().number if run.upstream else None,
        settings=run.params,
        headline=result.headline,
        metrics={name: float(value) for name, value in result.metrics.items() if math.isfinite(value)},
        run_id=context.mlflow.run_id,
        model_id=model_id,
        warnings=result.warnings,
    )
