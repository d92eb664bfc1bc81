"""The built-in flows. This package is loaded like a plug-in, and its specs stand in the order of a night.

`from nightmill.flows import segment` gives the Prefect flow of that name. It is built on first use, so that commands
which only read the specs do not load Prefect.
"""

import sys
from typing import Any

from nightmill.flows.ingest import INGEST  # isort: skip
from nightmill.flows.value import VALUE  # isort: skip
from nightmill.flows.segment import SEGMENT  # isort: skip
from nightmill.flows.detect import DETECT  # isort: skip
from nightmill.flows.train import TRAIN  # isort: skip
from nightmill.flows.refresh import REFRESH  # isort: skip
from nightmill.flows.policy import POLICY  # isort: skip

# Each flow's name stands for its Prefect flow, and not for its module.
for _spec in (INGEST, VALUE, SEGMENT, DETECT, TRAIN, REFRESH, POLICY):
    delattr(sys.modules[__name__], _spec.name)


def __getattr__(name: str) -> Any:
    """Any name may be a plug-in's flow, which only the config can tell."""
    if name.startswith("_"):
        raise AttributeError(name)
    from nightmill.flows.engine import night, prefect_flow

    return night.nightly if name == "nightly" else prefect_flow.prefect_flow(name)
