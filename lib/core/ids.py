"""One spelling for an id, whether it comes from an export or in a request."""

import re

WHOLE_NUMBER = r"^(-?\d+)\.0$"
"""An id with the `.0` that it gains where a null turns a column of whole numbers into floats. The group is the id."""


def plain_id(text: str) -> str:
    return re.sub(WHOLE_NUMBER, r"\1", text)
