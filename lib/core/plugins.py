"""How a module adds to nightmill: its top-level specs are collected. The built-ins are found in the same way."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar, cast

from pydantic import PrivateAttr, TypeAdapter, ValidationError

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.settings import Section

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Spec:
    """Describes a flow, a candidate source, a source of rows or a destination."""


def specs_in(modules: Iterable[ModuleType], kind: type[T]) -> list[T]:
    """In the order of their definition. One that is imported into several modules counts once."""
    found = (value for module in modules for value in vars(module).values() if isinstance(value, kind))
    return list({id(spec): spec for spec in found}.values())


def check_types(given: Any) -> None:
    """For a dataclass that a plug-in made. A text in place of a list would otherwise be read letter by letter."""
    for field in fields(given):
        value = getattr(given, field.name)
        if not (isinstance(field.type, str) or callable(value) or is_dataclass(value)):
            try:
                TypeAdapter(list[field.type], config={"arbitrary_types_allowed": True}).validate_python([value])  # type: ignore[name-defined]
            except ValidationError as error:
                fault = error.errors()[0]
                place = ".".join([field.name, *(part for part in map(str, fault["loc"][1:]) if part.isidentifier())])
                raise ConfigError(f"plugins: {type(given).__name__}'s {place} is wrong. {fault['msg']}.") from None


def resolved(function: F | str) -> F:
    """A spec may name a function as `module:function`, so that a slow import waits until it is needed."""
    return cast(F, resolve_name(function)) if isinstance(function, str) else function


class ExtensibleSection(Section):
    """Settings that may name what the config's `plugins` add."""

    _specs: tuple[Spec, ...] = PrivateAttr(())

    def model_post_init(self, context: Any) -> None:
        self._specs = tuple(context["specs"]) if context else ()

    def plugin_specs(self, kind: type[T]) -> list[T]:
        return [spec for spec in self._specs if isinstance(spec, kind)]
