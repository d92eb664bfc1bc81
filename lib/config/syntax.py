"""YAML whose values stay text as written, so that `007`, `1.10` and `no` can be ids and column names.

Each setting's own type then makes a number or a truth value of its text.
"""

from typing import Any

import yaml

from nightmill.lib.core.errors import ConfigError

UNTYPED_SETTING = "env_args"
"""Its values go to a user's simulator and have no declared types, so YAML's guesses apply to them."""

_TEXT, _NULL, _MERGE = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "null", "merge"))


def parse_document(text: bytes | str, origin: str, *, guess_types: bool = False) -> Any:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if root is None:
            return None
        if not guess_types:
            _keep_text(root, set())
        return yaml.SafeLoader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(
            f"{origin}{line}: {error.problem}. Indent with spaces, and quote values that start with * or hold ': '."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{origin} is not YAML in UTF-8: {' '.join(str(error).split())}") from None


def parse_setting(dotted: str, text: str) -> Any:
    """The value of `--set dotted=text`. A glob, a cron line or a delimiter needs no quotes beyond the shell's."""
    guess_types = UNTYPED_SETTING in dotted.split(".")
    if guess_types or text.lstrip().startswith(("[", "{", '"', "'")) or text in ("", "null"):
        return parse_document(text, f"--set {dotted}", guess_types=guess_types)
    return text.strip(" ") or text


def _keep_text(node: yaml.Node, seen: set[yaml.Node], *, nullable: bool = True) -> None:
    """`null` unsets a setting. As a key or as an entry of a list it is a name like any other."""
    if node in seen:
        return
    seen.add(node)
    if isinstance(node, yaml.SequenceNode):
        for entry in node.value:
            _keep_text(entry, seen, nullable=False)
    elif isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        for key, value in node.value:
            _keep_text(key, seen, nullable=False)
            if key.value != UNTYPED_SETTING:
                _keep_text(value, seen)
    elif node.tag.startswith("tag:yaml.org") and node.tag != _MERGE and not (nullable and node.tag == _NULL):
        node.tag = _TEXT


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """YAML would silently keep the last."""
    names = set()
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        if key.value in names:
            raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        names.add(key.value)
