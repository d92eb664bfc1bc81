"""The built-in candidate sources. Each is the `SPEC` of the module of its name, which is slow to import."""

from importlib import import_module
from typing import Literal, get_args

from nightmill.lib.recommend.sources.spec import CandidateSourceSpec

SourceName = Literal[
    "history", "ease", "next", "similar", "als", "two_tower", "cf", "new", "category", "country", "trending"
]
BUILT_IN: tuple[str, ...] = get_args(SourceName)
FALLBACK = "trending"
"""Recent popularity. It is the baseline, fills short lists, and orders them where nothing else can."""


def built_in(name: str) -> CandidateSourceSpec:
    spec: CandidateSourceSpec = import_module(f"{__name__}.{name}").SPEC
    return spec
