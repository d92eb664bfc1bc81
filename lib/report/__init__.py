"""Pictures of a run's results."""

REPORT = "report.html"
