"""Opening the folder that holds the lake and the releases, and refusing to start afresh when they are elsewhere."""

import shutil
from pathlib import Path

from filelock import FileLock

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.folder import DiskFolder, Folder

RECORD = "storage.txt"
"""In the workspace: where on S3 its lake was last seen."""
FORMAT = "format.json"
CACHE = "cache"
LASTING = "lake/, releases/, id, format.json and incident_labels.json"
GUIDE = "docs/storage.md has the commands"


def open_store(root: Path, storage: str | None) -> Folder:
    """`root` is the workspace."""
    own, lock = DiskFolder(root), root / "locks" / "cache.lock"
    before = (own.read(RECORD) or b"").decode().strip() or None
    if storage and not before and own.read(FORMAT) and not own.find("releases/*/outcome.json"):
        before = str(root)  # Flows ran with the lake on this disk, and what they left has been moved away.
    if storage is None and before is None:
        return own
    store: Folder = own
    if storage:
        from nightmill.lib.store.s3_folder import S3Folder  # The S3 client is slow to load.

        # A lake that is left behind would escape `forget`, and come back into use if the setting were dropped.
        if _is_used(own):
            raise ConfigError(
                f"storage is {storage}, but the workspace {root} holds a lake or releases of its own. "
                f"Copy its {LASTING} there, then delete them in the workspace ({GUIDE}). Or remove `storage`."
            )
        store = S3Folder(storage, root / CACHE, lock)
    used = _is_used(store) or (before == storage and store.read(FORMAT) is not None)
    if before and not used:
        now = f"storage is {storage}" if storage else "storage is not set"
        mend = "Check AWS_ENDPOINT_URL" if before == storage else f"Set it back, or copy {LASTING} from there ({GUIDE})"
        raise ConfigError(
            f"{now}, and {store.uri} holds no lake, but this workspace had one at {before}. {mend}. "
            f"To start afresh, delete {' and '.join(name for name in (RECORD, FORMAT) if own.read(name))} in {root}."
        )
    if used and before != storage:
        with FileLock(lock):
            if before:
                shutil.rmtree(root / CACHE, ignore_errors=True)
            if storage:
                own.write(RECORD, f"{storage}\n")
            else:
                (root / RECORD).unlink(missing_ok=True)
    return store


def _is_used(store: Folder) -> bool:
    return bool(
        (store / "releases/ingest").read("pointer.json")
        or (store / "releases").find("*/pointer.json")
        or (store / "lake").find("*/_delta_log/*.json")
        or (store / "lake").find("*")
    )
