"""lake → models fitted on earlier rows → evaluation on later rows → models fitted on all rows"""

from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.flows.ingest import ingest_if_scheduled
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.job import Result
from nightmill.tasks.request import Request


@project_flow
@attempted
def train(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Train and evaluate the recommenders."""
    ingest_if_scheduled(config, overrides)
    from nightmill.tasks.turn import opened

    with opened("train", Request(config, overrides, as_of, force, trial)) as turn:
        if turn.unchanged:
            return turn.skip()
        from nightmill.tasks.train import choose_recipe
        from nightmill.tasks.train_final import fit_recommender
        from nightmill.tasks.train_ratings import train_ratings

        recipe, evaluation = choose_recipe(turn.job)
        ratings = train_ratings(turn.job)
        fit = fit_recommender(turn.job, recipe)
        return turn.release(Result.joined(evaluation, ratings, fit))
