"""All that a plug-in imports. The built-in flows, sources and destinations use the same classes."""

from nightmill.flows.engine.context import Result, RunContext, RunInputs
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.core.settings import Section
from nightmill.lib.deliver.payload import DestinationSpec, Payload
from nightmill.lib.housekeeping.person import UserColumn
from nightmill.lib.ingest.settings import RowSourceSpec, Source
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext, Tunable
from nightmill.lib.report.section import Alarm, ReportSection, Trend
from nightmill.lib.store.outputs import Output, View

__all__ = [
    "Alarm",
    "CandidateSourceSpec",
    "DestinationSpec",
    "Factors",
    "FitContext",
    "FlowSpec",
    "Output",
    "Payload",
    "ReportSection",
    "Result",
    "RowSourceSpec",
    "RunContext",
    "RunInputs",
    "Section",
    "Source",
    "SourceContext",
    "TransientError",
    "Trend",
    "Tunable",
    "UserColumn",
    "UserError",
    "View",
    "holds_no_users",
]
