"""The quick reading of a column in which every value is written the plain way. It gives what the SQL readers give."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

TRIED_FIRST = 8
"""A failing cast goes on to the last value, and each failure is slow."""


def plain_numbers(text: pa.Array) -> pa.Array:
    """All null unless each value is a finite number with a decimal point or none."""
    numbers = _cast(text, pa.float64())
    return numbers if pc.all(pc.is_finite(numbers)).as_py() else pa.nulls(len(text), numbers.type)


def all_plain(text: pa.Array) -> bool:
    """Whether each value is such a number, and none is padded with a zero as a code may be."""
    if plain_numbers(text).null_count > text.null_count:
        return False
    from_zero = text.filter(pc.starts_with(text, "0"))
    return not pc.any(pc.greater_equal(from_zero, "00")).as_py()


def plain_times(text: pa.Array, zone: str | None) -> pa.Array:
    """All null unless each value is ISO: with an offset if there is a `zone`, and otherwise without."""
    kind = pa.timestamp("us", zone)
    # Arrow would also take an hour without minutes.
    shortest = len("2024-03-13T15:00:00Z" if zone else "2024-03-13T15:00")
    return _cast(text, kind) if (pc.min(pc.binary_length(text)).as_py() or 0) >= shortest else pa.nulls(len(text), kind)


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        text[:TRIED_FIRST].cast(kind)
        return text.cast(kind)
    return pa.nulls(len(text), kind)
