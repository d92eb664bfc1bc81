"""Quick readings of text, in Arrow, which spare SQL from parsing each row's times and numbers.

Values that Arrow can cast are plain. The others are grouped by their shape, and SQL parses only each shape's first
value in a file. `1.234,50 €` has the shape of `7.000,99 €`, so both are their digits divided by 100. `13.03.2024 09:15`
has the shape of `13.03.2024 11:40`, so they are as far apart as their clocks.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.ingest.formats.raw_table import text_bytes

Bytes = NDArray[np.uint8]
ZERO = ord("0")
HALF_DAY = 12 * 3600 * 10**6
"""In microseconds."""
EXACT_DIGITS = 15
"""A double holds every whole number of so many digits."""
TRIED_FIRST = 8
"""A failing cast goes on to the last value, and each failure is slow."""


def group(shapes: pa.Array, files: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each row's number for its file and shape, and in the first row with a number how many have it, elsewhere 0."""
    codes = _codes(shapes)
    if files[0] != files[-1]:
        codes = _codes(pa.array((files.astype(np.int64) << 32) + codes))
    sizes, alike = np.bincount(codes), np.zeros(len(codes), np.int32)
    alike[np.searchsorted(np.maximum.accumulate(codes), np.arange(len(sizes), dtype=np.int32))] = sizes
    return codes, alike


def _codes(values: pa.Array) -> NDArray[np.int32]:
    """They count up in the order in which values first occur."""
    return np.asarray(pc.dictionary_encode(values, null_encoding="encode").indices)


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """None unless each value is a finite number with a decimal point or none."""
    numbers = _cast(text, pa.float64())
    return numbers if numbers is not None and pc.all(pc.is_finite(numbers), min_count=0).as_py() else None


def all_plain(text: pa.Array) -> bool:
    """Whether each value is such a number, and none is padded with a zero as a code may be."""
    if plain_numbers(text) is None:
        return False
    from_zero = text.filter(pc.starts_with(text, "0"))
    return not pc.any(pc.greater_equal(from_zero, "00")).as_py()


def plain_times(text: pa.Array, zone: str | None) -> pa.Array | None:
    """None unless each value is ISO: with an offset if there is a `zone`, and otherwise without."""
    # Arrow would also take an hour without minutes.
    shortest = len("2024-03-13T15:00:00Z" if zone else "2024-03-13T15:00")
    return _cast(text, pa.timestamp("us", zone)) if (pc.min(pc.binary_length(text)).as_py() or 0) >= shortest else None


def wall_times(times: pa.Array) -> pa.Array | None:
    """Dates, and timestamps without a zone, in microseconds. None for any other type."""
    if not (pa.types.is_date(times.type) or (pa.types.is_timestamp(times.type) and not times.type.tz)):
        return None
    rounded = pc.round_temporal(times, unit="microsecond") if times.type == pa.timestamp("ns") else times
    return rounded.cast(pa.timestamp("us"), safe=False)


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        text[:TRIED_FIRST].cast(kind)
        return text.cast(kind)
    return None


def number_shapes(text: pa.Array) -> pa.Array:
    """Each digit becomes 1. A zero in front of digits stays, since 0.125 cannot have thousands."""
    data, bounds = text_bytes(text)
    values = data - ZERO
    is_digit, after_digit = values < 10, np.zeros(len(data) + 1, bool)
    after_digit[1:] = is_digit
    after_digit[bounds] = False
    changed = is_digit & (after_digit[:-1] | (values > 0))
    return _text(data - (values - 1) * changed, bounds)


def digits(text: pa.Array) -> pa.Array:
    """The digits of each value as one whole number, and null for none or too many."""
    data, bounds = text_bytes(text)
    is_digit, before = data - ZERO < 10, np.zeros(len(data) + 1, np.int32)
    np.cumsum(is_digit, out=before[1:])
    bounds = before[bounds]
    found, lengths = _text(data.compress(is_digit), bounds), np.diff(bounds)
    fit = (lengths > 0) & (lengths <= EXACT_DIGITS)
    return (found if fit.all() else pc.if_else(fit, found, None)).cast(pa.int64())


def half_days(moments: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """As `time_shapes`, for times that are already read."""
    days, clocks = np.divmod(moments.view(pa.int64()).fill_null(0).to_numpy(), HALF_DAY)
    return pa.array(days, mask=np.asarray(moments.is_null()) if moments.null_count else None), clocks


def time_shapes(text: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The values with their clocks blanked, and those clocks in microseconds. Any other value is its own shape.

    A shape covers 12 hours, from 0:00 or from 12:00, within which clocks run evenly with AM and PM as without.
    """
    data, bounds = text_bytes(text)
    colons = np.asarray(pc.find_substring(text, ":").fill_null(-1))
    rows = np.flatnonzero(colons >= len("1/1/24 0"))
    at, left = bounds[rows] + colons[rows], np.diff(bounds)[rows] - colons[rows]

    def byte(step: int) -> Bytes:
        """So far after each colon, and 0 beyond the value's end."""
        return np.asarray(data.take(at + step, mode="clip") * (step < left))

    def pair(step: int) -> tuple[Bytes, NDArray[np.bool_]]:
        """Minutes or seconds, and where there are any."""
        tens, ones = byte(step) - ZERO, byte(step + 1) - ZERO
        return tens * 10 + ones, (tens < 6) & (ones < 10)

    tens, ones = byte(-2) - ZERO, byte(-1) - ZERO
    hours, (minutes, is_clock), (seconds, has_seconds) = tens * (tens < 10) * 10 + ones, pair(1), pair(4)
    opening = np.where(tens < 10, byte(-3), byte(-2))  # A sign would open an offset.
    is_clock &= (ones < 10) & (hours < 24) & ((opening == ord(" ")) | (opening == ord("T")) | (opening == ord(",")))
    has_seconds &= is_clock & (byte(3) == ord(":"))
    clock = ((hours * np.int64(60) + minutes) * 60 * is_clock + seconds * has_seconds) * 1_000_000
    blanked = {-2: is_clock & (tens < 10), 1: is_clock, 2: is_clock, 4: has_seconds, 5: has_seconds}
    has_more = has_seconds & (((mark := byte(6)) == ord(".")) | (mark == ord(",")))
    for place in range(9):
        if not (has_more := has_more & ((digit := byte(7 + place) - ZERO) < 10)).any():
            break
        clock += digit * has_more * np.int64(100_000 // 10**place)
        blanked[7 + place] = has_more
    # No text has these bytes, so a value that is left as it is has no other's shape.
    shapes, clocks = data.copy(), np.zeros(len(text), np.int64)
    for step, where in blanked.items():
        shapes[at[where] + step] = 0xFF
    shapes[at[is_clock] - 1] = 0xFE + (hours[is_clock] >= 12)
    clocks[rows] = clock
    return _text(shapes, bounds), clocks


def _text(data: Bytes, bounds: NDArray[np.int32]) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])
