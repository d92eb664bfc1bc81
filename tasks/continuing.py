"""The steps of `train` that let a night continue from the release in service, without tuning and validation."""

import shutil
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result
from nightmill.lib.core.now import day_of
from nightmill.lib.ingest.forgotten import forgotten
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.handle import Handle
from nightmill.lib.recommend.evaluation.due import Trained, why_validate
from nightmill.lib.recommend.training import Training
from nightmill.lib.serving.train_files import load_recommender
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS
from nightmill.tasks.train import Context, Params, judged, rating_headline

TRAINED = "trained.json"


@task(name="See whether validation is due", cache_policy=NO_CACHE)
def standing_validation(context: Context, dataset: Handle[Dataset]) -> tuple[Trained | None, Trained]:
    """What the release in service learned from, if tonight may continue from it, and what tonight learns from."""
    settings, digests, standing = context.settings, _digests(context), None
    why: str | None
    if not (context.previous and (saved := context.previous.store.read(TRAINED))):
        why = "there is no release to continue from"
    elif context.force or context.trial:
        why = f"the run has {'--force' if context.force else '--trial'}"
    elif settings.has_plugin_sources:
        why = "a plug-in adds a source"
    else:
        lists, before = context.workspace.releases("refresh").in_service(), Trained.model_validate_json(saved)
        metrics = context.previous.manifest().metrics, lists.manifest().metrics if lists else {}
        why = why_validate(before, dataset.value, digests, settings.horizon_days, *metrics)
        standing = None if why else before
    context.mlflow.log_params({"validated_because": why or "not tonight"})
    return standing, Trained.of(dataset.value, digests, standing)


@task(name="Keep the tuning and the ranker", cache_policy=NO_CACHE)
def carry_over(context: Context, training: Handle[Training], standing: Trained) -> tuple[Params, Result]:
    """The figures and plots stay those of the last validation."""
    assert context.previous
    assert context.now
    shutil.copytree(context.previous.plots, context.draft.plots, dirs_exist_ok=True)
    if (ranker := context.previous.model / RANKER_WEIGHTS).exists():
        shutil.copyfile(ranker, context.draft.model / RANKER_WEIGHTS)
    in_service, metrics = load_recommender(context.previous.model), context.previous.manifest().metrics
    training.value.continue_from(in_service, standing.rating_model)
    days = day_of(context.now) - standing.validated_day
    result = judged(in_service.params.rank_by, metrics | {"days_since_validation": days})
    ratings = f"; {rating_headline(metrics)}" if "rmse" in metrics else ""
    when = datetime.fromtimestamp(standing.validated_day * 86_400, ZoneInfo(context.config.timezone))
    return in_service.params, replace(result, headline=f"{result.headline}{ratings} (validated on {when:%Y-%m-%d})")


@task(name="Record what was learned from", cache_policy=NO_CACHE)
def record(context: Context, training: Handle[Training], tonight: Trained) -> None:
    trained = tonight.model_copy(update={"rating_model": training.value.rating_model})
    (context.draft.path / TRAINED).write_text(trained.model_dump_json())


def _digests(context: Context) -> dict[str, str]:
    lake, config = context.workspace.lake, context.config
    retracted = sum(file.retracted for table in lake.versions(inputs=True) for file in Ledger.load(lake, table).files)
    return {
        "the settings have changed": fingerprint(settings=[context.params, config.seed, config.timezone]),
        "nightmill is new": code_version(),
        "a file was retracted": str(retracted),
        "a person was forgotten": fingerprint(gone=forgotten(lake)),
    }
