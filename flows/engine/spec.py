"""All that is particular to a flow. The rest of nightmill reads the specs, and knows no flow by its name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Generic

from pydantic_core import to_jsonable_python

from nightmill.flows.engine.context import Result, RunContext, RunInputs, S
from nightmill.lib.config.model import Config
from nightmill.lib.core.plugins import Spec
from nightmill.lib.core.settings import Section
from nightmill.lib.housekeeping.person import UserColumn
from nightmill.lib.report.section import ReportSection
from nightmill.lib.store.outputs import Output
from nightmill.lib.store.workspace import Workspace


def repeat_headline(run: RunInputs[Any]) -> Result:
    assert run.previous
    served = run.previous.manifest()
    return Result(served.headline, warnings=() if served.forced else served.warnings)


def holds_no_users(folder: Path, user_id: str) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class FlowSpec(Spec, Generic[S]):
    body: Callable[[RunContext[S]], Result]
    """Writes the draft. Its name is the flow's, and its docstring describes the deployment."""
    settings: Any = Section
    """The type of the flow's section in the config."""
    _: KW_ONLY
    section: str | None = None
    """The key that turns the flow on, if it is not the flow's name."""
    tables: Sequence[str] | Callable[[S, Config], Sequence[str]] = ()
    """The lake tables that it reads."""
    upstream: str | None = None
    """The flow whose release in service it builds on."""
    writes_lake: bool = False
    """Such a flow runs before those that read tables. Its release stands for the lake, and cannot be rolled back."""
    params: Callable[[S, Config], dict[str, Any]] = lambda settings, _: to_jsonable_python(settings)
    """The settings that the result depends on. They are recorded, so they must hold no secret."""
    extra_inputs: Callable[[Workspace], Any] = lambda _: None
    """Anything else that the result depends on, as values that JSON can hold."""
    skip: Callable[[RunInputs[S]], Result | None] = repeat_headline
    """What to report when nothing has changed since the last run. None has the flow run all the same."""
    outputs: Mapping[str, Output] = field(default_factory=dict)
    """The tables that it may write, by name."""
    user_columns: Callable[[Sequence[Mapping[str, Any]]], Sequence[UserColumn]] = lambda _: ()
    """For `forget`, the columns other than `user_id` that hold users' ids. It is given the params of every release."""
    model: str | None = None
    """The module that loads `draft.model` for MLflow, with `_load_pyfunc` and `describe`."""
    erase_from_model: Callable[[Path, str], bool] | str | None = None
    """Takes a user id out of a model's folder, and says whether it was there. It may be given as `module:function`."""
    report: ReportSection = field(default_factory=ReportSection)

    def __post_init__(self) -> None:
        if self.model and not self.erase_from_model:
            raise ValueError(f"{self.name} has a model, so `forget` needs its erase_from_model, such as holds_no_users")

    @property
    def name(self) -> str:
        return self.body.__name__

    @property
    def key(self) -> str:
        return self.section or self.name

    def tables_read(self, config: Config) -> Sequence[str]:
        return self.tables(config.section(self.key), config) if callable(self.tables) else self.tables
