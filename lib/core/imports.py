"""Python code that travels: finding the files that a module imports, and laying them out elsewhere."""

import ast
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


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
                waiting.extend(_imports(file, package))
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
