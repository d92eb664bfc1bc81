"""The `dask` setting."""

Scheduler = str
