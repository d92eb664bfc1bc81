"""Writes config.md from the fields of the config models: `python docs/config_reference.py`."""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from nightmill.flows.engine.project import config_model
from nightmill.lib.core.settings import Section

PAGE = Path(__file__).with_name("config.md")
INTRODUCTION = """\
# Config

<!-- Written by docs/config_reference.py from the docstrings of the settings. Edit those, and run it again. -->

The config is the file given with `-c`, else `$NIGHTMILL_CONFIG`, else `./nightmill.yaml`. Relative paths start at its
folder. A section turns its flows on, even when it is empty.

```yaml
name: shop
sources:
  - table: events
    path: exports/orders/*.csv
    columns: {user_id: CustomerID, item_id: StockCode, time: InvoiceDate}
segment:
recommend: {n: 10, blocked: [007, POST]}
```

- An unknown or repeated key is an error.
- Ids and column names stay text as written: `007`, `1.10` and `no` need no quotes.
- `nightmill run --set KEY=VALUE` changes a setting for one run, as in `segment.k=6`, `sources.0.path=late/*.csv` or
  `recommend.blocked=[A1, B2]`. Entries of a list are numbered from 0.
"""
WORDS = {str: "text", int: "whole number", float: "number", bool: "`true`, `false`", Path: "path"}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def reference() -> str:
    return "\n".join([INTRODUCTION, *_tables("Top level", config_model())])


def _tables(title: str, model: type[Section]) -> list[str]:
    lines = [f"## {title}", "", "| Setting | Values | Default | Meaning |", "| --- | --- | --- | --- |"]
    below = []
    for name, field in model.model_fields.items():
        cells = f"`{name}`", _values(field.annotation) + _bounds(field), _default(field), field.description or ""
        lines.append("| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |")
        if section := _section(field.annotation):
            below += _tables(f"`{name}`", section)
    return [*lines, "", *below]


def _section(kind: Any) -> type[Section] | None:
    if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
        return kind
    return next(filter(None, map(_section, get_args(kind))), None)


def _values(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _values(parts[0])
    if origin is Literal:
        return ", ".join(f"`{part}`" for part in parts)
    if origin in (Union, UnionType):
        return ", ".join(_values(part) for part in parts if part is not NoneType)
    if origin is tuple:
        return "list of sections" if _section(kind) else f"list of {_values(parts[0])}"
    if origin is dict:
        return f"{'name' if parts[0] is str else _values(parts[0])} → {_values(parts[1])}"
    return "section" if _section(kind) else WORDS.get(kind, "anything")


def _bounds(field: FieldInfo) -> str:
    limits = [
        f" {sign} {getattr(rule, key):,}"
        for key, sign in BOUNDS.items()
        for rule in field.metadata
        if hasattr(rule, key)
    ]
    return " and".join(limits)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, (), {}) or isinstance(value, Section):
        return ""
    if isinstance(value, tuple) and value == get_args(get_args(field.annotation)[0]):
        return "all"
    return f"`{value if isinstance(value, str | Path) else json.dumps(to_jsonable_python(value))}`"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
