"""`nightmill audience`: whom to tell about an item."""

from pathlib import Path

import numpy as np

from nightmill.cli.spreadsheet import write_csv
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.recommend.related.audience import audience
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import AUDIENCE


def show_audience(file: Path | None, item_id: str, size: int, *, raw: bool) -> None:
    if size < 1:
        raise ConfigError(f"--size is the number of users, so it must be 1 or more, not {size}.")
    release = load_project(file).workspace.releases("refresh").in_service()
    if release is None or not (release.model / AUDIENCE).exists():
        raise UserError("refresh has no release in service that holds audiences. `nightmill run` makes one.")
    arrays = load_arrays(release.model / AUDIENCE)
    found = np.flatnonzero(arrays["item_ids"] == item_id.strip())
    if not len(found):
        raise ConfigError(
            f"There is no item {item_id!r} in the latest refresh, whose ids look like {str(arrays['item_ids'][0])!r}. "
            "If it is new, add it to the export of `items` and run `nightmill run ingest refresh`."
        )
    users, scores = audience(arrays, int(found[0]), size)
    rows = zip(arrays["user_ids"][users].tolist(), (f"{score:.6f}" for score in scores), strict=True)
    write_csv([("user_id", "score"), *rows], raw=raw)
