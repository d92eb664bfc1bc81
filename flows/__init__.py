"""The Prefect flows. Each takes the path of a config and the options of `nightmill run`.

A flow imports its tasks only once it runs, so that an idle night loads neither MLflow nor a model library.
"""

from nightmill.flows.detect import detect
from nightmill.flows.ingest import ingest
from nightmill.flows.nightly import nightly
from nightmill.flows.policy import policy
from nightmill.flows.refresh import refresh
from nightmill.flows.segment import segment
from nightmill.flows.train import train

__all__ = ["detect", "ingest", "nightly", "policy", "refresh", "segment", "train"]
