"""All that a flow's result depends on, and whether it is settled already. An idle night reads it, so it stays light."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from nightmill.lib.config.model import Config, Flow
from nightmill.lib.config.plan import Plan, plans
from nightmill.lib.errors import UserError
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.outputs import HISTORIES
from nightmill.lib.store.releases import ReleaseFolder, Releases
from nightmill.lib.store.verdicts import Verdict, read_verdicts
from nightmill.lib.store.workspace import Workspace


@dataclass(frozen=True)
class Basis:
    config: Config
    plan: Plan
    inputs: Mapping[str, int]
    """The lake versions that a release stands for: those that `ingest` leaves, or those that a flow reads."""
    upstream: ReleaseFolder | None
    as_of: datetime | None
    verdicts: Mapping[str, Verdict]

    @property
    def upstream_number(self) -> int | None:
        return self.upstream.manifest().number if self.upstream else None

    def digest(self) -> str:
        return fingerprint(
            inputs=dict(self.inputs),
            upstream=self.upstream_number,
            settings=self.plan.settings,
            seed=self.config.seed,
            timezone=self.config.timezone,
            as_of=self.as_of if self.plan.tables else None,
            verdicts=self.verdicts,
            code=code_version(),
        )

    def is_settled(self, flow: str, releases: Releases) -> bool:
        """Whether it made the release in service, or already lost against it. For `ingest`, only the lake counts."""
        served = releases.in_service()
        if flow == "ingest":
            return self.inputs == (served.manifest().inputs if served else {})
        if served is None:
            return False
        current, last = served.manifest(), releases.last_outcome()
        settled = {current.fingerprint}
        if last and last.fingerprint and last.status in ("no better", "unchanged") and last.release == current.number:
            settled.add(last.fingerprint)
        return self.digest() in settled


def pin_basis(
    flow: Flow, config: Config, workspace: Workspace, versions: Mapping[str, int], as_of: datetime | None
) -> Basis:
    """`versions` are the lake's newest."""
    plan = plans(config)[flow]
    if missing := [table for table in plan.tables if table not in versions]:
        raise UserError(f"The lake has no table '{missing[0]}' yet. `nightmill run ingest` reads its exports.")
    upstream = workspace.releases(plan.upstream).in_service() if plan.upstream else None
    if plan.upstream and upstream is None:
        raise UserError(f"{plan.upstream} has no release in service yet. Run `nightmill run {plan.upstream}` first.")
    tables = [table for table in versions if table not in HISTORIES.values()] if flow == "ingest" else plan.tables
    verdicts = read_verdicts(workspace) if flow == "detect" else {}
    return Basis(config, plan, {table: versions[table] for table in tables}, upstream, as_of, verdicts)
