"""lake → Gaussian densities → scores → incidents"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext, RunInputs
from nightmill.flows.engine.spec import FlowSpec, repeat_headline
from nightmill.lib.detect.settings import HISTORY, DetectSettings
from nightmill.lib.housekeeping.person import detector_users
from nightmill.lib.report.incident_queue import incident_alarms, incidents
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.store.detect_state import DetectState
from nightmill.lib.store.outputs import Output
from nightmill.lib.store.verdicts import read_verdicts


def detect(context: RunContext[DetectSettings]) -> Result:
    """Flag anomalous machines and transactions, and group them into incidents."""
    previous = tasks.detect.read_previous(context)
    with tasks.detect.open_scores(context) as scores:
        runs = {name: tasks.detect.run_detector(context, name, previous, scores) for name in context.settings}
    return tasks.detect.write_incidents(context, previous, runs)


def _skip_unless_a_machine_is_overdue(run: RunInputs[DetectSettings]) -> Result | None:
    unreported = [table for table in DetectState.read(run.previous).watches.values() if not table.reported]
    return None if any(table.is_overdue(run.scheduled, run.as_of) for table in unreported) else repeat_headline(run)


DETECT = FlowSpec(
    detect,
    DetectSettings,
    tables=lambda detectors, _: sorted({table for detector in detectors.values() for table in detector.tables()}),
    extra_inputs=read_verdicts,
    skip=_skip_unless_a_machine_is_overdue,
    outputs={
        "anomaly_scores": Output(history=HISTORY),
        "incidents": Output(key=("incident_id",)),
        "incident_series": Output(key=("incident_id",), order="time"),
    },
    user_columns=detector_users,
    model="nightmill.lib.serving.detect",
    erase_from_model="nightmill.lib.housekeeping.erase_detectors:erase_from_detectors",
    report=ReportSection(
        "Incidents", "detect.html", incidents, Trend("New incidents", "new_incidents"), incident_alarms
    ),
)
