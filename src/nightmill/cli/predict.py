"""`nightmill predict`: ratings from the model in service."""

from itertools import chain
from pathlib import Path

from nightmill.cli.spreadsheet import write_csv
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.pairs import read_pairs
from nightmill.lib.recommend.ratings.model import RatingModel
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RATINGS


def show_predictions(file: Path | None, pairs: Path, *, raw: bool) -> None:
    project = load_project(file)
    release = project.workspace.releases("train").in_service()
    if release is None:
        raise UserError("train has no release in service yet. Run `nightmill run ingest train` first.")
    if not (release.model / RATINGS).exists():
        raise UserError(
            "The model in service predicts no ratings. That takes a source for `ratings`, "
            "one of bayesian, cf, regression and two_tower in `recommend.models`, and a new train."
        )
    rows = read_pairs(pairs, [source for source in project.config.sources if source.table == "ratings"])
    predicted = RatingModel.from_arrays(load_arrays(release.model / RATINGS)).predict(rows.user_id, rows.item_id)
    rows["predicted_rating"] = [f"{rating:.4f}" for rating in predicted]
    write_csv(chain([rows.columns], rows.itertuples(index=False, name=None)), raw=raw)
