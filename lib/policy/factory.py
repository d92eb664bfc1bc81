"""A user's own simulator, `module:factory`: finding its files beside the config, and importing it."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from nightmill.lib.core.imports import sources
from nightmill.lib.errors import ConfigError


def source_digest(env: str, folder: Path) -> str | None:
    """Changes with the module's code and that of its imports from `folder`. None where it does not lie there."""
    files = packed(env, folder)
    return hashlib.sha256(b"\0".join(files.values())).hexdigest()[:16] if files else None


def packed(env: str, folder: Path) -> dict[str, bytes]:
    """The module's file and those of its imports from `folder`, by their paths in it."""
    files = sorted(sources(env.partition(":")[0], lambda _: folder).values()) if ":" in env else []
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def import_simulator(module: str, folder: Path) -> ModuleType:
    """Import the module from `folder` as it is now, or else from the installed packages."""
    files, place = sources(module, lambda _: folder), str(folder.resolve())
    if taken := sorted(files.keys() & sys.stdlib_module_names):
        raise ConfigError(f"policy.env: {files[taken[0]]} has the name of one of Python's own modules. Rename it.")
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
                f"policy.env: there is no {module.replace('.', '/')}.py in {place}, and no such module is installed."
            ) from error
        raise ConfigError(f"policy.env: importing {module} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = no_bytecode
        sys.path.remove(place)
        # Last, the folder serves the imports inside the simulator's functions and shadows nothing.
        if files and place not in sys.path:
            sys.path.append(place)
