# Metrics of a server fleet, one row per machine and minute, with the columns `machine`, `time` and any numbers.
# docs/examples.md shows how to make such files from the Server Machine Dataset (Su et al. 2019).
name: server-fleet
workspace: workspace/server-fleet

sources:
  - {table: reference, path: data/server-machines/reference}
  - {table: telemetry, path: data/server-machines/live}

detect:
  # `reference` is a stretch of normal running. Without `fit_on`, each machine's own recent past is used.
  machines: {table: telemetry, entity: machine, fit_on: reference}

schedules: {nightly: "*/15 * * * *"}
