"""Erasing a person from saved detectors. Everybody else's scores stay the same."""

from dataclasses import replace
from pathlib import Path

from nightmill.lib.housekeeping.person import watches_users
from nightmill.lib.serving.detect import detector_arrays, load_detectors
from nightmill.lib.store.arrays import save_arrays


def erase_from_detectors(folder: Path, user_id: str) -> bool:
    changed = False
    for number, model in enumerate(load_detectors(folder).values()):
        settings, old = model.spec.settings, model.detector
        # A machine may have the same id as a customer.
        user_entity = user_id if watches_users(settings.model_dump()) else None
        user_owner = user_id if settings.scores_transactions else user_entity
        if user_entity in old.baselines or user_owner in old.suppressions:
            baselines = {entity: kept for entity, kept in old.baselines.items() if entity != user_entity}
            suppressions = {owner: kept for owner, kept in old.suppressions.items() if owner != user_owner}
            arrays = detector_arrays(replace(old, baselines=baselines, suppressions=suppressions))
            save_arrays(folder / f"{number}.npz", arrays)
            changed = True
    return changed
