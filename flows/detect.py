"""lake → Gaussian densities → scores → incidents"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext, RunInputs
from nightmill.flows.engine.spec import FlowSpec, ReportSection, repeat_headline
from nightmill.lib.detect.settings import HISTORY, DetectSettings
from nightmill.lib.housekeeping.person import detector_users
from nightmill.lib.report import queries
from nightmill.lib.store.outputs import Output
from nightmill.lib.store.verdicts import read_verdicts
from nightmill.lib.store.watches import silence_to_report


def detect(context: RunContext[DetectSettings]) -> Result:
    """Flag anomalous machines and transactions, and group them into incidents."""
    return tasks.detect.score_rows(context)


def _skip_unless_a_machine_is_overdue(run: RunInputs[DetectSettings]) -> Result | None:
    return None if silence_to_report(run.previous, run.scheduled, run.as_of) else repeat_headline(run)


DETECT = FlowSpec(
    detect,
    DetectSettings,
    tables=lambda detectors, _: sorted({table for detector in detectors.values() for table in detector.tables()}),
    extra_inputs=read_verdicts,
    skip=_skip_unless_a_machine_is_overdue,
    outputs={"anomaly_scores": Output(history=HISTORY), "incidents": Output(key=("incident_id",))},
    user_columns=detector_users,
    model="nightmill.lib.serving.detect",
    erase_from_model="nightmill.lib.housekeeping.erase_models:erase_from_detectors",
    report=ReportSection("Incidents", "detect.html", queries.incidents),
)
