"""Users' Python code: importing it, finding the files that it imports, and laying them out elsewhere."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from nightmill.lib.core.errors import ConfigError


def import_user_module(module: str, folder: Path, setting: str) -> ModuleType:
    """Import the module from `folder` as it is now, or else from the installed packages."""
    files, place = sources(module, lambda _: folder), str(folder.resolve())
    if taken := sorted(files.keys() & sys.stdlib_module_names):
        raise ConfigError(f"{setting}: {files[taken[0]]} has the name of one of Python's own modules. Rename it.")
    for name in files:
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
                f"{setting}: there is no {module.replace('.', '/')}.py in {place}, and no such module is installed."
            ) from error
        raise ConfigError(f"{setting}: importing {module} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = no_bytecode
        sys.path.remove(place)
        # Last, the folder serves the imports inside the module's functions and shadows nothing.
        if files and place not in sys.path:
            sys.path.append(place)


def module_digest(module: ModuleType) -> str:
    """Changes with the module's code, and with that of its imports from the same folder or installed package."""
    file, top = Path(module.__file__ or "/"), module.__name__.partition(".")[0]
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")] if module.__file__ else None
    own = sources(module.__name__, lambda name: root if name == top or "site-packages" not in file.parts else None)
    return code_digest({name: path.read_bytes() for name, path in sorted(own.items())})


def code_digest(files: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"\0".join(files.values())).hexdigest()[:16]


def sources(module: str, folder_of: Callable[[str], Path | None], without: str = "") -> dict[str, Path]:
    """The files that importing `module` can reach, by module name.

    `folder_of` gives the folder in which a top-level module or package lies, or None to leave that one out.
    The module `without` is left out too, with what only it imports.
    """
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        parts, parent = name.split("."), name.rpartition(".")[0]
        if name in (without, *found) or not all(map(str.isidentifier, parts)) or not (folder := folder_of(parts[0])):
            continue
        stem = folder.joinpath(*parts)
        waiting.append(parent)
        for file, package in ((stem / "__init__.py", name), (stem.with_suffix(".py"), parent)):
            if file.is_file():
                found[name] = file
                waiting.extend(_imports(file.read_bytes(), package))
                break
    return found


@contextmanager
def unpacked(files: Mapping[str, bytes], inside: Path | None = None) -> Iterator[Path]:
    """A temporary folder with the files. What was imported from it is forgotten, since a process serves many runs."""
    with TemporaryDirectory(prefix="nightmill-code-", dir=inside) as temporary:
        folder = Path(temporary).resolve()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        try:
            yield folder
        finally:
            for entry in [entry for entry in sys.path if Path(entry).is_relative_to(folder)]:
                sys.path.remove(entry)
            for name in files:
                for path in (Path(name).with_suffix(""), *Path(name).parents):
                    sys.modules.pop(".".join(path.parts), None)


@lru_cache(maxsize=512)
def _imports(code: bytes, package: str) -> tuple[str, ...]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):  # Importing the file reports this.
        return ()
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else None
            names += (".".join(filter(None, (start, node.module, alias.name.strip("*")))) for alias in node.names)
    return tuple(names)
