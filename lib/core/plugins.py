"""How a module adds to nightmill: its top-level specs are collected. The built-ins are found in the same way."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar, cast

from pydantic import PrivateAttr

from nightmill.lib.core.settings import Section

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Spec:
    """Describes a flow, a candidate source, a source of rows or a destination."""


def specs_in(modules: Iterable[ModuleType], kind: type[T]) -> list[T]:
    """In the order of their definition. One that is imported into several modules counts once."""
    found = (value for module in modules for value in vars(module).values() if isinstance(value, kind))
    return list({id(spec): spec for spec in found}.values())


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
