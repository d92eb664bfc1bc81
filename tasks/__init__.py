"""Prefect tasks, one module per flow. `tasks.segment` is imported on first use, since it loads the model libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightmill.tasks import continuing as continuing
    from nightmill.tasks import detect as detect
    from nightmill.tasks import ingest as ingest
    from nightmill.tasks import lift as lift
    from nightmill.tasks import policy as policy
    from nightmill.tasks import refresh as refresh
    from nightmill.tasks import related as related
    from nightmill.tasks import segment as segment
    from nightmill.tasks import train as train
    from nightmill.tasks import value as value
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
