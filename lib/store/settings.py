"""The `storage` setting."""

import re
from typing import Annotated

from pydantic import AfterValidator

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.secrets import VARIABLE, expand_setting

ADDRESS = re.compile(r"s3://\w[\w.-]*(/(?!\.\.?(/|$))[\w.=-]+)*/?", re.ASCII)
FORM = (
    "write it as s3://bucket/prefix, in letters, digits and - _ . = alone; "
    "credentials and the endpoint come from the AWS_* variables"
)


def storage_address(setting: str) -> str:
    """The setting with its variables filled in. What does not fit the form may be a secret, and is not quoted."""
    address = expand_setting("storage", setting)
    if not ADDRESS.fullmatch(address):
        raise ConfigError(f"storage, with its variables filled in: {FORM}.")
    return address.rstrip("/")


def _well_formed(setting: str) -> str:
    if not VARIABLE.search(setting) and not ADDRESS.fullmatch(setting):
        raise ValueError(FORM)
    return setting


Storage = Annotated[str, AfterValidator(_well_formed)]
