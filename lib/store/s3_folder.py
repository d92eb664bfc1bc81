"""A folder on S3, read through local copies. A copy is valid while it has its object's size and time."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from filelock import FileLock
from pyarrow import fs

from nightmill.lib.store import atomic
from nightmill.lib.store.atomic import Stamp, stamp
from nightmill.lib.store.s3_client import StorageError, client, delta_options, explained

TRANSFERS = 8
CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class S3Folder:
    """A `Folder`. S3 is the only truth, so the copies may be deleted between any two commands."""

    uri: str
    local: Path
    lock: Path
    """Held by whoever changes the copies."""

    def __truediv__(self, name: str) -> "S3Folder":
        return replace(self, uri=f"{self.uri}/{name}", local=self.local / name)

    def find(self, pattern: str) -> list[str]:
        names = self._objects(deep="/" in pattern)
        return sorted(name for name in names if PurePosixPath("/", name).match(f"/{pattern}"))

    def folders(self) -> list[str]:
        return [entry.base_name for entry in self._entries(deep=False) if not entry.is_file]

    def read(self, name: str) -> bytes | None:
        """Arrow asks for the size and then for that many bytes, so it cuts short an object that grew in between."""
        with suppress(FileNotFoundError), explained(self.uri):
            while True:
                with client().open_input_file(self._key(name)) as file:
                    content: bytes = file.read()
                if len(content) == client().get_file_info(self._key(name)).size:
                    return content
        self._require_bucket()
        return None

    def write(self, name: str, text: str) -> None:
        with self._drafting(name) as draft, client().open_output_stream(draft, compression=None) as upload:
            upload.write(text.encode())

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        with FileLock(self.lock):
            with atomic.replacing(self.local / name) as draft:
                yield draft
            self._send([name])

    @contextmanager
    def editing(self) -> Iterator[Path]:
        """A change that a kill keeps from S3 has no object's stamp, so the next `fetch` undoes it.

        The drafts of killed writers are not fetched, and so go with the files that were deleted.
        """
        with FileLock(self.lock):
            objects = self._objects()
            self._mirror(objects, objects)
            yield self.local
            copies = _stamps(self.local)
            self.remove(objects.keys() - copies.keys())
            self._send([name for name in copies if copies[name] != objects.get(name)])

    def adopt(self, draft: Path, last: str) -> None:
        self.clear()  # What a killed upload left.
        names = _stamps(draft).keys() - {last}
        with explained(self.uri), ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(lambda name: _upload(draft / name, self._key(name)), names))
        with self._drafting(last) as key:
            _upload(draft / last, key)
        with FileLock(self.lock):
            shutil.rmtree(self.local, ignore_errors=True)
            self.local.parent.mkdir(parents=True, exist_ok=True)
            for name in [*names, last]:
                atomic.flush(draft / name)
            shutil.move(draft, self.local)
            self._restamp([*names, last])

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.local / name).unlink(missing_ok=True)
            with explained(self.uri):
                client().delete_file(self._key(name))

    def clear(self) -> None:
        with explained(self.uri):
            if client().get_file_info(self._key()).type != fs.FileType.NotFound:
                client().delete_dir(self._key())
        with FileLock(self.lock):
            shutil.rmtree(self.local, ignore_errors=True)

    def fetch(self, names: Collection[str] | None = None) -> Path:
        with FileLock(self.lock):
            objects = self._objects(deep=names is None)
            if lost := set(names or ()) - objects.keys():
                raise FileNotFoundError(f"storage: {self.uri}/{min(lost)} is gone.")
            self._mirror(objects, objects if names is None else names, deep=names is None)
        return self.local

    def prune(self) -> None:
        with FileLock(self.lock):
            self._mirror(self._objects(), ())

    @contextmanager
    def through_delta(self) -> Iterator[dict[str, str]]:
        with explained(self.uri):
            yield delta_options()

    def _key(self, *name: str) -> str:
        return "/".join([self.uri.removeprefix("s3://"), *name])

    def _entries(self, deep: bool) -> list[fs.FileInfo]:
        with explained(self.uri):
            entries = client().get_file_info(fs.FileSelector(self._key(), allow_not_found=True, recursive=deep))
        if not entries:
            self._require_bucket()
        return list(entries)

    def _objects(self, deep: bool = True) -> dict[str, Stamp]:
        files = [entry for entry in self._entries(deep) if entry.is_file]
        return {file.path.removeprefix(self._key("")): (file.size, file.mtime_ns) for file in files}

    def _require_bucket(self) -> None:
        """Arrow reports a missing bucket as it does a missing object."""
        bucket = self._key().partition("/")[0]
        with explained(self.uri):
            found = client().get_file_info(bucket)
        if found.type == fs.FileType.NotFound:
            raise StorageError(f"storage: there is no bucket '{bucket}'. Create it, or check AWS_ENDPOINT_URL.")

    def _mirror(self, objects: Mapping[str, Stamp], wanted: Iterable[str], deep: bool = True) -> None:
        copies = _stamps(self.local, deep)
        for name in copies:
            if copies[name] != objects.get(name):
                (self.local / name).unlink(missing_ok=True)
        # A draft is another writer's, and may be gone in a moment.
        lacking = [name for name in wanted if copies.get(name) != objects[name] and not name.endswith(".draft")]
        with explained(self.uri), ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(lambda name: self._download(name, objects[name][1]), lacking))

    def _download(self, name: str, modified_ns: int) -> None:
        with atomic.replacing(self.local / name) as draft:
            with client().open_input_file(self._key(name)) as source, draft.open("wb") as copy:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)
            os.utime(draft, ns=(modified_ns, modified_ns))

    def _send(self, names: Collection[str]) -> None:
        for name in names:
            with self._drafting(name) as draft:
                _upload(self.local / name, draft)
        self._restamp(names)

    def _restamp(self, names: Collection[str]) -> None:
        """Make files that were just uploaded count as copies."""
        objects = self._objects() if names else {}
        for name in names:
            os.utime(self.local / name, ns=(objects[name][1],) * 2)

    @contextmanager
    def _drafting(self, name: str) -> Iterator[str]:
        """Arrow completes an upload even when it is interrupted, so it goes to a draft, which S3 then copies."""
        folder, _, file = self._key(name).rpartition("/")
        draft = f"{folder}/.{file}.draft"
        with explained(self.uri):
            yield draft
            client().move(draft, self._key(name))


def _upload(file: Path, key: str) -> None:
    with file.open("rb") as source, client().open_output_stream(key, compression=None) as upload:
        shutil.copyfileobj(source, upload, CHUNK_BYTES)


def _stamps(folder: Path, deep: bool = True) -> dict[str, Stamp]:
    stamps = {}
    for file in folder.glob("**/*" if deep else "*"):
        with suppress(FileNotFoundError):  # `remove` takes no lock.
            if file.is_file():
                stamps[file.relative_to(folder).as_posix()] = stamp(file)
    return stamps
