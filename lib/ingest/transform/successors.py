"""Rows that another source takes over, as when a source gains a `query` or loses it."""

from collections.abc import Collection, Sequence

from nightmill.lib.ingest.ledger import IngestedFile, Ledger, is_result, numbers
from nightmill.lib.ingest.transform.queries import Query
from nightmill.lib.store.lake import Lake


def taken_over(
    lake: Lake, ledger: Ledger, labels: Collection[str], working: Sequence[Query], removed: Sequence[Query]
) -> tuple[set[int], list[str]]:
    """The files of sources that have left the config whose exports a present source has read, and warnings about the
    rest. `labels` are those of the present sources without a query."""
    queried = [file for query in working for file in query.files(lake) if file.columns]
    left = [file for file in ledger.files if file.source not in labels and not is_result(file) and file.columns]
    going, warnings = [], []
    for label in dict.fromkeys(file.source for file in left):
        own = [file for file in left if file.source == label and not file.retracted]
        going += (covered := _covered(own, queried))
        warnings += _kept([file for file in own if file not in covered], "without the query") if covered else []
    present = [*queried, *(file for file in ledger.files if file.source in labels and file.columns)]
    for query in removed:
        own = [file for file in query.files(lake) if file.columns and not file.retracted]
        if (covered := _covered(own, present)) == own:
            going += [file for file in ledger.files if file.source == query.label]
        elif covered:
            warnings += _kept(
                [file for file in own if file not in covered], f"by {query.name}, with all its other rows"
            )
    return numbers(going), warnings


def _covered(files: Sequence[IngestedFile], others: Sequence[IngestedFile]) -> list[IngestedFile]:
    """Those that are among `others`, and the earlier versions that these replaced or grew from."""
    digests = {other.digest for other in others}
    read = {file.name: file for file in files if file.digest in digests}

    def grew(file: IngestedFile, later: IngestedFile) -> bool:
        return not file.span or not later.span or later.span[0] <= file.span[0] <= file.span[1] <= later.span[1]

    return [file for file in files if file.digest in digests or (file.name in read and grew(file, read[file.name]))]


def _kept(files: Sequence[IngestedFile], how: str) -> list[str]:
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    advice = "Put the files back, or take their rows out with `nightmill retract FILE`"
    return [
        f"No source finds {file.name}{more}, whose rows stay as they were read {how}. {advice}." for file in files[:1]
    ]
