"""Prefect's server as uvicorn loads it. `final` saves memory, since no second app is built in the process."""

from functools import partial

from prefect.server.api.server import create_app

lasting = partial(create_app, final=True)
temporary = partial(create_app, final=True, ephemeral=True)
