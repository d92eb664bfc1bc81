"""From the config file and `--set` to checked settings, or to a message that names what is wrong."""

import os
import site
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from nightmill.lib.config.model import Config
from nightmill.lib.config.syntax import parse_document, parse_setting
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.imports import import_user_module, sources
from nightmill.lib.core.plugins import Spec
from nightmill.lib.core.secrets import HIDDEN, bare_url, is_url


def config_file(path: str | Path | None) -> Path:
    return Path(path or os.environ.get("NIGHTMILL_CONFIG") or "nightmill.yaml").expanduser().absolute()


def read_config(file: Path, overrides: Sequence[str]) -> dict[str, Any]:
    try:
        given = parse_document(file.read_bytes(), str(file)) or {}
    except OSError as error:
        raise ConfigError(
            f"Cannot read the config {file}: {error.strerror}. Name one with -c, or see one with `nightmill demo`."
        ) from None
    if not isinstance(given, dict):
        raise ConfigError(f"{file} must hold `key: value` lines, such as `name: shop`.")
    for override in overrides:
        _apply(given, override)
    return given


def import_plugins(given: dict[str, Any], file: Path) -> list[ModuleType]:
    names = given.get("plugins") or []
    given["plugins"] = names = names if isinstance(names, list) else [names]
    modules = list(dict.fromkeys(str(name).removesuffix(".py") for name in names))
    for module in modules:
        if not all(part.isidentifier() for part in module.split(".")):
            raise ConfigError(f"plugins: '{module}' is no module's name. Use letters, digits and _, and no path.")
        for name, own in sources(module, lambda _: file.parent).items():
            if "." not in name and PathFinder.find_spec(name, site.getsitepackages()):
                raise ConfigError(f"plugins: {own} has the name of an installed package. Rename it.")
    return [import_user_module(module, file.parent, "plugins") for module in modules]


def validate_config(model: type[Config], given: dict[str, Any], file: Path, specs: Sequence[Spec]) -> Config:
    try:
        return model.model_validate(given, context={"file": file, "specs": specs})
    except ValidationError as error:
        raise ConfigError("\n".join([f"{file} has wrong settings:", *_explain(error, given)])) from None


def recorded_override(override: str) -> str:
    """As Prefect may keep it. A source or a destination can hold a secret at any depth."""
    dotted, _, text = override.partition("=")
    private = dotted.strip().startswith(("sources", "deliver")) or "://" in text
    return f"{dotted}={HIDDEN}" if private else override


def _apply(given: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted.strip():
        raise ConfigError(f"--set takes dotted.key=value, such as segment.k=6, not '{bare_url(override)}'.")
    *parents, last = dotted.strip().split(".")
    value, place = parse_setting(dotted.strip(), text), given
    try:
        for key in parents:
            if isinstance(place, dict) and place.get(key) is None:
                place[key] = {}
            place = place[_slot(place, key)]
        place[_slot(place, last)] = value
    except (TypeError, ValueError, IndexError):
        raise ConfigError(
            f"--set: the config has no place '{dotted}'. Entries of a list are numbered from 0."
        ) from None


def _slot(place: Any, key: str | int) -> Any:
    return int(key) if isinstance(place, list) else key


def _explain(error: ValidationError, given: Any) -> list[str]:
    """One line for each setting. A value that fits no branch of a union has an error for every branch."""
    reasons: dict[str, list[str]] = {}
    found: dict[str, str] = {}
    for fault in error.errors():
        keys, place = [], given
        for key in fault["loc"]:
            if isinstance(place, dict | list) and key in (place if isinstance(place, dict) else range(len(place))):
                keys.append(str(key))
                place = place[_slot(place, key)]
        if fault["type"] == "missing":
            keys.append(str(fault["loc"][-1]))
        setting = ".".join(keys)
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "should").replace("tuple", "list")
        if fault["type"] == "model_type":
            reason = "should hold `key: value` settings"
        reasons.setdefault(setting, []).append("is required" if fault["type"] == "missing" else reason)
        private = isinstance(fault["input"], dict | list) or "headers" in keys or is_url(str(fault["input"]))
        if fault["type"] not in ("missing", "value_error") and not private:
            found[setting] = f" (found {fault['input']!r:.80})"
    return [
        f"  {setting}{': ' if setting else ''}{', or '.join(dict.fromkeys(texts))}{found.get(setting, '')}"
        for setting, texts in reasons.items()
    ]
