"""A project: its config, its workspace, and the specs of the built-in flows and of its plug-ins."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field, create_model

from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.config.load import config_file, import_plugins, read_config, validate_config
from nightmill.lib.config.model import Config
from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.imports import code_digest, module_digest, sources
from nightmill.lib.core.plugins import Spec, check_types, specs_in
from nightmill.lib.store.outputs import Output
from nightmill.lib.store.settings import storage_address
from nightmill.lib.store.workspace import Workspace

BUILT_IN = "nightmill.flows"
NIGHT = "nightly"
WORKSPACE_VARIABLE = "NIGHTMILL_WORKSPACE"
"""`up` tells its runs where the workspace is, for a config that can no longer be read."""
BARE_KEY_IS_EMPTY = BeforeValidator(lambda given: {} if given is None else given)

_active: ContextVar["Project | None"] = ContextVar("project", default=None)


@dataclass(frozen=True)
class Project:
    config: Config
    overrides: tuple[str, ...]
    specs: Mapping[str, FlowSpec[Any]]
    """Every flow by its name, in the order of a night."""
    plugin_code: tuple[str, ...]
    """A digest of each plug-in's code."""

    @cached_property
    def workspace(self) -> Workspace:
        config = self.config
        return Workspace(config.workspace_root, config.storage and storage_address(config.storage), config.servers)

    @property
    def flows(self) -> dict[str, FlowSpec[Any]]:
        """Those that the config turns on."""
        return {name: spec for name, spec in self.specs.items() if self.config.section(spec.key) not in (None, ())}

    @property
    def outputs(self) -> dict[str, Output]:
        return {table: output for spec in self.specs.values() for table, output in spec.outputs.items()}

    def spec(self, name: str) -> FlowSpec[Any]:
        if name not in self.specs:
            raise ConfigError(f"There is no flow '{name}'. The flows are {', '.join(self.specs)} and {NIGHT}.")
        return self.specs[name]

    def chosen(self, names: Iterable[str]) -> list[FlowSpec[Any]]:
        """The named flows in the order of a night. No name, or `nightly`, stands for all that are on."""
        names = set(names)
        for spec in map(self.spec, sorted(names - {NIGHT})):
            if spec.name not in self.flows:
                raise ConfigError(f"{spec.name} is off: add a `{spec.key}` section to {self.config.file}.")
        return [spec for name, spec in self.flows.items() if not names or names & {NIGHT, name}]

    def lake_writers(self, reader: FlowSpec[Any]) -> list[str]:
        return [name for name, spec in self.flows.items() if spec.writes_lake and reader.tables]

    def downstream(self, name: str) -> list[FlowSpec[Any]]:
        return [spec for spec in self.specs.values() if spec.upstream == name]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Flows that are called inside the block get this project, so that a night reads its config once."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def load_project(path: str | Path | None = None, overrides: Sequence[str] | None = None) -> Project:
    """Read `path`, else `$NIGHTMILL_CONFIG`, else `./nightmill.yaml`. `overrides` are `dotted.key=value`."""
    file, overrides = config_file(path), tuple(overrides or ())
    if (active := _active.get()) and (active.config.file, active.overrides) == (file, overrides):
        return active
    given = read_config(file, overrides)
    plugins = import_plugins(given, file)
    flows = list(dict.fromkeys([*_built_in(), *specs_in(plugins, FlowSpec)]))
    for added in specs_in(plugins, Spec):
        check_types(added)
    _check_specs(flows)
    if empty := [plugin.__name__ for plugin in plugins if not specs_in([plugin], Spec)]:
        raise ConfigError(f"plugins: {empty[0]} adds nothing. Assign each spec to a name at the module's top level.")
    config = validate_config(config_model(flows), given, file, specs_in(plugins, Spec))
    loaders = (sources(spec.model, lambda _: file.parent) for spec in specs_in(plugins, FlowSpec) if spec.model)
    code = [
        *map(module_digest, plugins),
        *(code_digest({name: own[name].read_bytes() for name in own}) for own in loaders),
    ]
    project = Project(config, overrides, {spec.name: spec for spec in flows}, tuple(code))
    _check_config(project)
    sql.spill_under(config.workspace_root)
    return project


def config_model(flows: Sequence[FlowSpec[Any]] | None = None) -> type[Config]:
    """`Config` with a section for each flow, by default for the built-in ones."""
    flows = flows or _built_in()
    sections: dict[str, Any] = {}
    for spec in flows:
        names = " and ".join(f"`{other.name}`" for other in flows if other.key == spec.key)
        field = Field(None, description=f"Turns {names} on, even when empty.")
        sections[spec.key] = cast(Any, Annotated)[spec.settings | None, BARE_KEY_IS_EMPTY], field
    return create_model(
        "Config", __base__=Config, **{key: sections[key] for key in sections if key not in Config.model_fields}
    )


def _built_in() -> list[FlowSpec[Any]]:
    return specs_in([import_module(BUILT_IN)], FlowSpec)


def _check_specs(flows: Sequence[FlowSpec[Any]]) -> None:
    names = [spec.name for spec in flows]
    sections, reserved = {spec.key: spec.settings for spec in reversed(flows)}, {*Config.model_fields, *dir(Config)}
    taken = _repeated([*names, NIGHT, "engine", "up"])
    for index, spec in enumerate(flows):
        if sections[spec.key] is not spec.settings or (spec.key in reserved and not spec.writes_lake):
            taken.append(spec.key)
        if not re.fullmatch("[a-z][a-z0-9_]*", spec.name):
            raise ConfigError(f"plugins: rename the flow's function '{spec.name}', with a-z, 0-9 and _ alone.")
        if spec.upstream and spec.upstream not in names[:index]:
            raise ConfigError(f"plugins: {spec.name} builds on '{spec.upstream}', which is not an earlier flow.")
    _refuse_taken(taken)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(name.lower() for name in names).items() if count > 1]


def _refuse_taken(names: Sequence[str]) -> None:
    if names:
        raise ConfigError(f"plugins: the name '{names[0]}' of a flow, section or table is taken. Choose another.")


def _check_config(project: Project) -> None:
    """Refuse a config whose flows lack their sources, or whose schedules or deliveries name a flow that is off."""
    config, fed = project.config, ", ".join(project.config.tables) or "nothing"
    if not project.flows:
        raise ConfigError(f"{config.file} turns no flow on: add `sources` or a `policy` section.")
    outputs = [table for spec in project.specs.values() for table in spec.outputs]
    _refuse_taken(_repeated(outputs))
    written = {"rejects", *map(str.lower, outputs), *(output.history for output in project.outputs.values())}
    if own := [table for table in config.tables if table.lower() in written]:
        raise ConfigError(f"{config.file}: a flow writes the table '{own[0]}', so a source needs another name.")
    for spec in project.flows.values():
        if spec.upstream:
            project.chosen([spec.upstream])
        tables = spec.tables_read(config)
        if missing := [table for table in tables if table not in config.tables]:
            raise ConfigError(f"{config.file}: `{spec.key}` reads the table '{missing[0]}', but `sources` feed {fed}.")
        if spec.tables and not tables:
            raise ConfigError(f"{config.file}: `{spec.key}` has no table that it can work on; `sources` feed {fed}.")
    for index, destination in enumerate(config.deliver):
        try:
            destination.check_tables(project.outputs)
        except ValueError as error:
            raise ConfigError(f"{config.file} has wrong settings:\n  deliver.{index}.tables: {error}") from None
    delivered = {table for destination in config.deliver for table in destination.tables}
    project.chosen([*config.schedules, *(name for name, spec in project.specs.items() if delivered & {*spec.outputs})])
