"""Erasing a person from saved models. What the models answer for everybody else stays the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nightmill.lib.housekeeping.person import watches_users
from nightmill.lib.serving.detect import RECIPES
from nightmill.lib.serving.detect_files import load_detector, save_detector
from nightmill.lib.store.atomic import replacing


def erase_from_detectors(folder: Path, user_id: str) -> bool:
    changed = False
    for number, recipe in enumerate(RECIPES.validate_json((folder / "detectors.json").read_bytes()).values()):
        by_person = watches_users(recipe.settings.model_dump())
        if by_person or recipe.settings.scores_transactions:
            changed |= _erase_from_detector(folder / f"{number}.npz", user_id, by_person)
    return changed


def _erase_from_detector(file: Path, user_id: str, by_person: bool) -> bool:
    detector = load_detector(file)
    baselines = {entity: one for entity, one in detector.baselines.items() if entity != user_id or not by_person}
    excuses = {owner: one for owner, one in detector.excuses.items() if owner != user_id}
    if (len(baselines), len(excuses)) == (len(detector.baselines), len(detector.excuses)):
        return False
    with _replacing_npz(file) as draft:
        save_detector(draft, replace(detector, baselines=baselines, excuses=excuses))
    return True


@contextmanager
def _replacing_npz(file: Path) -> Iterator[Path]:
    """NumPy writes only to a name that ends in `.npz`."""
    with replacing(file) as draft:
        yield draft.with_suffix(".npz")
        draft.with_suffix(".npz").replace(draft)
