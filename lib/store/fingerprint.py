"""Digests that tell whether a flow would make the same release again."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import nightmill


@cache
def code_version() -> str:
    """The package's version and a digest of its source, so that an edited checkout counts as a change."""
    package, digest = Path(nightmill.__file__).parent, hashlib.sha256()
    for folder in ("flows", "tasks", "lib"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{nightmill.__version__}+{digest.hexdigest()[:10]}"


def fingerprint(**parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
