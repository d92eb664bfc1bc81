"""Keeping the ledger's files with their source when files are renamed or moved, or a `path` or `query` is edited."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nightmill.lib.core.secrets import bare_url
from nightmill.lib.ingest.extract.files import Export
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, Reading
from nightmill.lib.ingest.settings import Source


def follow_config(ledger: Ledger, sources: Sequence[Source], exports: Mapping[str, Sequence[Export]]) -> None:
    """`sources` feed the ledger's table, and `exports` are the local ones' files by label."""
    heirs = _follow_files(ledger, exports)
    labels, known = {source.label for source in sources}, ledger.labels
    # A path that finds no file may be mistyped.
    working = [source for source in sources if exports.get(source.label, True)]
    for label in dict.fromkeys(one.source for one in ledger.files if one.source not in labels):
        files = [one for one in ledger.files if one.source == label]
        if label in heirs:
            _hand_over(ledger, label, heirs[label].most_common(1)[0][0], files)
        elif heir := _successor(files[-1], ledger.readings.get(label), working, known):
            known.add(heir.label)
            _hand_over(ledger, label, heir.label, files)
            for one in files:
                # Whatever its date, the snapshot that the config now names is the one that counts.
                one.saved_ns = 0 if heir.mode == "snapshot" else one.saved_ns
                one.reading = "" if one.outdated else one.reading
    for label in heirs.keys() - labels:
        _hand_over(ledger, label, heirs[label].most_common(1)[0][0], [])
    modes = {source.label: source.mode for source in sources if source.query is None or source.mode != "auto"}
    for one in ledger.files:
        one.mode = modes.get(one.source, one.mode)


def _follow_files(ledger: Ledger, exports: Mapping[str, Sequence[Export]]) -> dict[str, Counter[str]]:
    """Returns, by earlier label, the sources that now find its files or copies of them."""
    found = {(label, export.name) for label, own in exports.items() for export in own}
    known = {(one.source, one.name) for one in ledger.files}
    by_name, by_size, heirs = defaultdict(list), defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for one in ledger.files:
        if (one.source, one.name) not in found:
            by_name[one.name].append(one)
            by_size[one.size].append(one)
    for label, own in exports.items():
        for export in [export for export in own if (label, export.name) not in known]:
            name, copies = export.name, []
            with suppress(OSError):  # Reading it will say what is wrong.
                copies = [one for one in by_size[export.size] if name not in by_name and one.digest == export.digest]
            for one in copies:
                heirs[one.source][label] += 1
                if one.modified_ns == export.modified_ns and one.name in by_name:
                    name = one.name
            for one in by_name.pop(name, ()):
                heirs[one.source][label] += 1
                one.source, one.name = label, export.name
    return heirs


def _successor(
    last: IngestedFile, reading: Reading | None, sources: Sequence[Source], known: set[str]
) -> Source | None:
    """A query follows a query, a snapshot follows a snapshot, and a new path follows one that was read alike."""
    for source in sources:
        if source.label not in known and bare_url(source.label) == bare_url(last.source):
            return source
    if last.mode == "snapshot":
        alike = [source for source in sources if source.mode == "snapshot"]
    elif last.queried:
        alike = [source for source in sources if source.query]
    else:
        paths = [source for source in sources if source.query is None and source.mode != "snapshot"]
        alike = [source for source in paths if reading is None or Reading.of(source, reading.timezone) == reading]
    new = [source for source in alike if source.label not in known]
    # Format 1 counted the files of any label that had left the config as its other sources' own.
    return next(iter(new or (alike if last.outdated else ())), None)


def _hand_over(ledger: Ledger, old: str, new: str, files: Sequence[IngestedFile]) -> None:
    """A URL with another login or query, such as a rotated token, gives a new version of the same file."""
    for one in files:
        one.source = new
        if one.queried or (bare_url(old) == bare_url(new) and one.name.startswith(old)):
            one.name = new + one.name.removeprefix(old)
    if reading := ledger.readings.pop(old, None):
        ledger.readings.setdefault(new, reading)
    if pulse := ledger.pulses.pop(old, None):
        ledger.pulses.setdefault(new, pulse)
    if (bookmark := ledger.bookmarks.pop(old, None)) and any(one.queried for one in files):
        ledger.bookmarks.setdefault(new, bookmark)
