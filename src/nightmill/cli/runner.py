"""The child of `up` that starts scheduled and triggered flow runs: `python -m nightmill.cli.runner CONFIG`."""

import sys

from prefect import serve

from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.schedules import deployments

if __name__ == "__main__":
    serve(*deployments(load_project(sys.argv[1])), print_starting_message=False, query_seconds=3, prefetch_seconds=3)
