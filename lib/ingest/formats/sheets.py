"""Choosing among the tables of one file: a workbook's sheets, a SQLite file's tables, or a JSON object's arrays."""

from collections.abc import Sequence

from nightmill.lib.ingest.tables import BadFile, plain


def sheets_called(wanted: str, names: Sequence[str], kind: str) -> list[str]:
    if found := [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]:
        return found
    raise BadFile(f"it has no {kind} '{wanted}'; set `sheet` to one of {_listed(names)}")


def only_sheet(fitting: Sequence[str], faults: Sequence[tuple[str, Exception]], kind: str) -> str | None:
    """`fitting` have the table's columns, and `faults` say why the others do not. None if there are neither."""
    if len(fitting) > 1:
        listed = f"{_listed(fitting[:-1])} and {fitting[-1]!r}"
        raise BadFile(f"its {kind}s {listed} could each be meant; choose one with `sheet`")
    if faults and not fitting:
        causes = [f"in {kind} '{name}', {fault}" for name, fault in faults[:3]]
        advice = [f"`sheet` chooses among {_listed([name for name, _ in faults])}"] if faults[1:] else []
        raise BadFile("; ".join(causes + advice))
    return next(iter(fitting), None)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:30])) + (", ..." if names[30:] else "")
