"""What every section of the config has in common."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggestion(given: str, known: Collection[str]) -> str:
    near = get_close_matches(given.lower(), known, n=1)
    return f"did you mean '{near[0]}'?" if near else f"choose among {', '.join(known)}"


class Section(BaseModel):
    """Frozen settings, documented by a docstring under each field. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggestion(str(key), cls.model_fields)}")
        return given
