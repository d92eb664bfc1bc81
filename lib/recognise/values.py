"""What a column's values look like, in the spellings that ingest reads."""

import re
import time
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.ingest.numbers import BLANKS, CURRENCY, SPACE, UNITS, WITH_COMMA, WITH_POINT
from nightmill.lib.ingest.times import WRITTEN

MOST = 0.8
"""The share of values that decides, so that a few bad rows do not."""
NUMBER = f"^[-−(]?({CURRENCY})?({WITH_POINT}|{WITH_COMMA})({CURRENCY}|{SPACE}({UNITS}))?[-)]?$"
CALENDAR = (
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d|\b\d\d?[-/.] ?\d\d?[-/.] ?\d\d|\b((jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?"
    r"|aug(ust)?|(sept?|nov|dec)(ember)?|oct(ober)?)\b"
)
"""Tells a date from other text in three parts, such as `rack-1-6`."""
YEAR_1990 = 631_152_000


@dataclass(frozen=True)
class Values:
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and cell.lower() not in BLANKS]

    @cached_property
    def distinct(self) -> int:
        return len(set(self.filled))

    def share(self, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(pa.array(self.filled, pa.string()), pattern)).as_py() or 0.0

    @cached_property
    def numeric(self) -> bool:
        return self.share(NUMBER) >= MOST

    @property
    def identifying(self) -> bool:
        """Whether the values could be ids, which are neither fractions nor dates."""
        return not self.dated and not (self.numeric and self.share(r"[.,]\d*[1-9]") > 1 - MOST)

    @property
    def coded(self) -> bool:
        """Whether every value is one word with a digit, such as `B00X4`."""
        return self.share(r"^\S*\d\S*$") == 1

    @property
    def binary(self) -> bool:
        return self.share(r"(?i)^([01]([.,]0)?|true|false|t|f|yes|no|y|n|ja|nein|wahr|falsch|oui|non)$") >= 0.99

    @cached_property
    def dated(self) -> bool:
        return not self.numeric and min(self.share(WRITTEN), self.share(CALENDAR)) >= MOST

    @property
    def since_1970(self) -> bool:
        """Whether the values could be seconds to nanoseconds since 1970."""
        latest = time.time() + 365 * 86400
        return any(self.between(YEAR_1990 * unit, latest * unit) for unit in (1, 1e3, 1e6, 1e9))

    @property
    def counts_days(self) -> bool:
        """Whether the values could be spreadsheet days, or dates such as 20240301."""
        return self.between(20_000, 80_000) or self.share(r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$") >= MOST

    def between(self, low: float, high: float) -> bool:
        numbers = [cell.replace(",", ".") for cell in self.filled if re.fullmatch(r"-?\d+([.,]\d+)?(e\+?\d+)?", cell)]
        return sum(low <= float(number) <= high for number in numbers) >= MOST * len(self.filled) > 0
