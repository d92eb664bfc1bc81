"""Keeping the ledger's files with their source when files are renamed or moved, or a `path` or `query` is edited."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nightmill.lib.core.secrets import bare_url
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, ReadSettings, is_result
from nightmill.lib.ingest.settings import Source


def follow_config(ledger: Ledger, sources: Sequence[Source], exports: Mapping[str, Sequence[Export]]) -> None:
    """`sources` feed the ledger's table, and `exports` are the local ones' files by label."""
    successors = _follow_files(ledger, exports)
    labels, known = {source.label for source in sources}, {file.source for file in ledger.files}
    # A path that finds no file may be mistyped.
    working = [source for source in sources if exports.get(source.label, True)]
    for label in dict.fromkeys(
        other.source for other in ledger.files if other.source not in labels and not is_result(other)
    ):
        files = [other for other in ledger.files if other.source == label]
        if label in successors:
            _reassign(ledger, label, successors[label].most_common(1)[0][0], files)
        elif successor := _successor(files[-1], ledger.read_settings.get(label), working, known):
            known.add(successor.label)
            _reassign(ledger, label, successor.label, files)
            for other in files:
                # Whatever its date, the snapshot that the config now names is the one that counts.
                other.saved_ns = 0 if successor.mode == "snapshot" else other.saved_ns
                other.fingerprint = "" if other.outdated else other.fingerprint
    for label in successors.keys() - labels:
        _reassign(ledger, label, successors[label].most_common(1)[0][0], [])
    modes = {source.label: source.mode for source in sources if not source.spec.partitioned or source.mode != "auto"}
    for other in ledger.files:
        other.mode = modes.get(other.source, other.mode)


def _follow_files(ledger: Ledger, exports: Mapping[str, Sequence[Export]]) -> dict[str, Counter[str]]:
    """Returns, by earlier label, the sources that now find its files or copies of them."""
    found = {(label, export.name) for label, own in exports.items() for export in own}
    known = {(file.source, file.name) for file in ledger.files}
    by_name, by_size, successors = defaultdict(list), defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for file in ledger.files:
        if (file.source, file.name) not in found:
            by_name[file.name].append(file)
            by_size[file.size].append(file)
    for label, own in exports.items():
        for export in [export for export in own if (label, export.name) not in known]:
            name, copies = export.name, []
            with suppress(OSError):  # Reading it will say what is wrong.
                copies = [file for file in by_size[export.size] if name not in by_name and file.digest == export.digest]
            for file in copies:
                successors[file.source][label] += 1
                if file.modified_ns == export.modified_ns and file.name in by_name:
                    name = file.name
            for file in by_name.pop(name, ()):
                successors[file.source][label] += 1
                file.source, file.name = label, export.name
    return successors


def _successor(
    last: IngestedFile, settings: ReadSettings | None, sources: Sequence[Source], known: set[str]
) -> Source | None:
    """A query follows a query, a snapshot follows a snapshot, and a new path follows one that was read alike."""
    for source in sources:
        if source.label not in known and bare_url(source.label) == bare_url(last.source):
            return source
    if last.mode == "snapshot":
        alike = [source for source in sources if source.mode == "snapshot"]
    elif last.partition:
        alike = [source for source in sources if source.spec.partitioned]
    else:
        paths = [source for source in sources if not source.spec.partitioned and source.mode != "snapshot"]
        alike = [one for one in paths if settings is None or ReadSettings.of(one, settings.timezone) == settings]
    new = [source for source in alike if source.label not in known]
    # Format 1 counted the files of any label that had left the config as its other sources' own.
    return next(iter(new or (alike if last.outdated else ())), None)


def _reassign(ledger: Ledger, old: str, new: str, files: Sequence[IngestedFile]) -> None:
    """A URL with another login or query, such as a rotated token, gives a new version of the same file."""
    for file in files:
        file.source = new
        if file.partition or (bare_url(old) == bare_url(new) and file.name.startswith(old)):
            file.name = new + file.name.removeprefix(old)
    if settings := ledger.read_settings.pop(old, None):
        ledger.read_settings.setdefault(new, settings)
    if freshness := ledger.freshness.pop(old, None):
        ledger.freshness.setdefault(new, freshness)
    if (bookmark := ledger.bookmarks.pop(old, None)) and any(file.partition for file in files):
        ledger.bookmarks.setdefault(new, bookmark)
