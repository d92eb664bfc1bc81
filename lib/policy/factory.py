"""A user's own simulator, `module:factory`: finding its files beside the config, moving them, and importing it."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from nightmill.lib.errors import ConfigError


def source_digest(env: str, folder: Path) -> str | None:
    """Changes with the module's code and that of its imports from `folder`. None where it does not lie there."""
    files = packed(env, folder)
    return hashlib.sha256(b"\0".join(files.values())).hexdigest()[:16] if files else None


def packed(env: str, folder: Path) -> dict[str, bytes]:
    """The module's file and those of its imports from `folder`, by their paths in it."""
    files = sorted(_sources(env.partition(":")[0], folder).values()) if ":" in env else []
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder with the files. What was imported from it is forgotten, since a worker serves many runs."""
    with TemporaryDirectory(prefix="nightmill-simulator-") as temporary:
        folder = Path(temporary).resolve()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        try:
            yield folder
        finally:
            if str(folder) in sys.path:
                sys.path.remove(str(folder))
            for name in files:
                sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)


def import_simulator(module: str, folder: Path) -> ModuleType:
    """Import the module from `folder` as it is now, or else from the installed packages."""
    sources, place = _sources(module, folder), str(folder.resolve())
    if taken := sorted(sources.keys() & sys.stdlib_module_names):
        raise ConfigError(f"policy.env: {sources[taken[0]]} has the name of one of Python's own modules. Rename it.")
    for name in sources:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    # Cached bytecode would hide an edit that keeps a file's length and falls into the same second.
    no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, place)
    try:
        return importlib.import_module(module)
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"policy.env: there is no {module.replace('.', '/')}.py in {place}, and no such module is installed."
            ) from error
        raise ConfigError(f"policy.env: importing {module} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = no_bytecode
        sys.path.remove(place)
        # Last, the folder serves the imports inside the simulator's functions and shadows nothing.
        if sources and place not in sys.path:
            sys.path.append(place)


def _sources(module: str, folder: Path) -> dict[str, Path]:
    """The files in `folder` that importing `module` can reach, by module name."""
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in found or not all(part.isidentifier() for part in name.split(".")):
            continue
        stem, parent = folder.joinpath(*name.split(".")), name.rpartition(".")[0]
        waiting.append(parent)
        for file, package in ((stem / "__init__.py", name), (stem.with_suffix(".py"), parent)):
            if file.is_file():
                found[name] = file
                waiting.extend(_imports(file, package))
                break
    return found


def _imports(file: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing the file reports this.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else None
            yield from (".".join(filter(None, (start, node.module, alias.name.strip("*")))) for alias in node.names)
