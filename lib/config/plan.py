"""Which flows a config turns on, and what each of them reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from nightmill.lib.config.model import Config, Flow
from nightmill.lib.deliver.tables import OUTPUTS
from nightmill.lib.errors import ConfigError
from nightmill.lib.policy.factory import source_digest
from nightmill.lib.recommend.settings import LIST_RULES

FLOWS: tuple[Flow, ...] = get_args(Flow)
"""In dependency order."""

NEEDS: Mapping[Flow, tuple[Flow, ...]] = {
    "segment": ("ingest",),
    "detect": ("ingest",),
    "train": ("ingest",),
    "refresh": ("ingest", "train"),
}
"""The flows whose failure stops a flow from running that night."""

SECTIONS: Mapping[Flow, str] = {"ingest": "sources", "train": "recommend", "refresh": "recommend"}
"""The config key that turns a flow on, where it is not the flow's name."""

WHOLE_CATALOGUE = "whole_catalogue"
"""The key in the recommenders' settings that `has_whole_catalogue` sets."""


@dataclass(frozen=True)
class Plan:
    settings: dict[str, Any]
    """The part of the config that the flow's result depends on."""
    tables: tuple[str, ...] = ()
    upstream: Flow | None = None
    """The flow whose release in service this one builds on."""


def plans(config: Config) -> dict[Flow, Plan]:
    """The configured flows, in dependency order."""
    found: dict[Flow, Plan] = {}
    if config.sources:
        found["ingest"] = Plan({"sources": {str(n): source.recorded for n, source in enumerate(config.sources)}})
    if config.segment is not None:
        found["segment"] = Plan(config.segment.model_dump(mode="json"), tuple(config.segment.tables(config.tables)))
    if config.detect is not None:
        settings = {name: detector.model_dump(mode="json") for name, detector in config.detect.items()}
        tables = {table for detector in config.detect.values() for table in detector.tables()}
        found["detect"] = Plan(settings, tuple(sorted(tables)))
    if config.recommend is not None:
        read = tuple(table for table in ("events", "ratings", "users", "items") if table in config.tables)
        catalogue = {WHOLE_CATALOGUE: True} if has_whole_catalogue(config) else {}
        found["train"] = Plan(config.recommend.model_dump(mode="json", exclude=LIST_RULES) | catalogue, read)
        found["refresh"] = Plan(config.recommend.model_dump(mode="json") | catalogue, read, upstream="train")
    if config.policy is not None:
        code = source_digest(config.policy.env, config.folder)
        found["policy"] = Plan(config.policy.model_dump(mode="json") | ({"env_code": code} if code else {}))
    return found


def has_whole_catalogue(config: Config) -> bool:
    """Whether `items` comes as a snapshot, so that an item which it lacks is not on sale."""
    return any(source.table == "items" and source.mode == "snapshot" for source in config.sources)


def check_plans(config: Config) -> None:
    """Refuse a config whose flows lack their sources, or whose schedules or deliveries name a flow that is off."""
    found, fed = plans(config), ", ".join(config.tables) or "nothing"
    if not found:
        raise ConfigError(f"{config.file} turns no flow on: add `sources` or a `policy` section.")
    if "train" in found and not {"events", "ratings"} & set(config.tables):
        raise ConfigError(f"{config.file}: `recommend` needs a source for events or ratings, but `sources` feed {fed}.")
    for flow, plan in found.items():
        missing = [table for table in plan.tables if table not in config.tables]
        if missing:
            raise ConfigError(f"{config.file}: `{flow}` reads the table '{missing[0]}', but `sources` feed {fed}.")
        if flow in NEEDS and not plan.tables:
            raise ConfigError(f"{config.file}: `{flow}` has no table that it can work on; `sources` feed {fed}.")
    chosen_flows(config, config.schedules)
    chosen_flows(config, [OUTPUTS[table].flow for destination in config.deliver for table in destination.tables])


def chosen_flows(config: Config, names: Iterable[str]) -> list[Flow]:
    """The named flows in dependency order. No name, or `nightly`, stands for all that are configured."""
    configured, names = list(plans(config)), set(names)
    for name in sorted(names - {"nightly"}):
        if name not in FLOWS:
            raise ConfigError(f"There is no flow '{name}'. The flows are {', '.join(FLOWS)} and nightly.")
        if name not in configured:
            raise ConfigError(f"{name} is off: add a `{SECTIONS.get(name, name)}` section to {config.file}.")
    return [flow for flow in configured if not names or "nightly" in names or flow in names]
