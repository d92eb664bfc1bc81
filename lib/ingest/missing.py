"""The words that programs write in place of a missing value. `NA` is not among them: it is an id, and Namibia."""

import re

from nightmill.lib.ingest.tables import WHOLE_NUMBER

PADDING = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"
NO_TEXT = ("NULL", "null", "(null)", "(NULL)", "[NULL]", "<null>", r"\N", "NaN", "nan", "NaT", "<NA>", "<nil>", "#N/A")
"""Empty in any column."""
NO_ID = (*NO_TEXT, "Null", "NAN", "None", "none", "NONE", "nil", "undefined", "N/A", "n/a", "-", "?")
"""Empty as an id or a country. `None` may well be a title, or the name of a discount."""


def read_id(text: str) -> str:
    """An id as ingest reads it, and "" for a missing one."""
    text = text.strip(PADDING)
    return "" if text in NO_ID else re.sub(WHOLE_NUMBER, r"\1", text)
