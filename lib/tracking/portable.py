"""An MLflow model that carries its own code, so that it loads where nightmill is not installed."""

import ast
import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from importlib import import_module
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import mlflow.pyfunc

from nightmill.lib.core.imports import sources, unpacked
from nightmill.lib.store.atomic import link_tree

MODEL_FILES = "data/model"
JIT = "nightmill.lib.core.jit"

_distributions = cache(packages_distributions)


@contextmanager
def portable_model(loader: ModuleType, files: Path, scratch: Path) -> Iterator[Path]:
    """A temporary pyfunc model that has answered its own example. `loader` has `_load_pyfunc` and `describe`."""
    signature, example = loader.describe(files)
    package, code, requirements = _bundle(loader.__name__)
    with unpacked(code, inside=scratch) as folder:
        saved, empty = folder / "model", folder / "empty" / Path(MODEL_FILES).name
        empty.mkdir(parents=True)
        mlflow.pyfunc.save_model(
            saved,
            loader_module=f"{package}.{loader.__name__}",
            code_paths=[str(folder / package)],
            data_path=str(empty),
            signature=signature,
            input_example=example,
            pip_requirements=requirements,
        )
        # MLflow copies these from a uv project in the current folder, and would install that project for the model.
        for name in ("uv.lock", "pyproject.toml", ".python-version"):
            (saved / name).unlink(missing_ok=True)
        link_tree(files, saved / MODEL_FILES)
        if JIT in sys.modules and f"{package}/{JIT.replace('.', '/')}.py" in code:
            sys.modules[f"{package}.{JIT}"] = _jit_with_own_kernels()
        mlflow.pyfunc.load_model(str(saved)).predict(example)
        for bytecode in list(saved.rglob("__pycache__")):
            shutil.rmtree(bytecode)
        yield saved


def _jit_with_own_kernels() -> ModuleType:
    """For the model's copy of the code. It gets this installation's compiled loops, which have the same source."""

    def compiled(*given: Any, **options: Any) -> Callable[[Any], Any]:
        def original(function: Any) -> Any:
            module = function.__module__.partition(".")[2]
            found = module.startswith("nightmill.") and getattr(import_module(module), function.__qualname__, None)
            return found if hasattr(found, "py_func") else sys.modules[JIT].compiled(*given, **options)(function)

        return original

    jit = ModuleType(JIT)
    vars(jit).update(vars(sys.modules[JIT]), compiled=compiled)
    return jit


def _bundle(loader: str) -> tuple[str, dict[str, bytes], list[str]]:
    """A package's name, its files by their paths, and what it needs installed.

    The package holds the loader and all that it imports, apart from libraries. It is named for its code, so it clashes
    neither with an installed nightmill nor with another model's code.
    """
    # nightmill's own __init__ changes the environment, which is not for a model to do.
    found = sources(loader, cache(partial(_folder_of, own={"nightmill", _top(loader)})), without="nightmill")
    texts = {name: file.read_bytes() for name, file in sorted(found.items())}
    package = f"nightmill_{hashlib.sha256(repr(texts).encode()).hexdigest()[:12]}"
    code, shipped, imported = {f"{package}/__init__.py": b""}, frozenset(map(_top, found)), {"mlflow"}
    for name, text in texts.items():
        moved, names = _moved(text, shipped, package)
        imported.update(names)
        ending = "/__init__.py" if found[name].stem == "__init__" else ".py"
        code[f"{package}/{name.replace('.', '/')}{ending}"] = moved
    libraries = {library for name in imported - shipped - sys.stdlib_module_names for library in _libraries(name)}
    # Local labels such as torch's "+cpu" name builds that another machine cannot install.
    return package, code, [f"{name}=={version(name).partition('+')[0]}" for name in sorted(libraries)]


@lru_cache(maxsize=512)
def _moved(text: bytes, shipped: frozenset[str], package: str) -> tuple[bytes, frozenset[str]]:
    imported = frozenset(_move_imports(tree := ast.parse(text), shipped, package))
    return ast.unparse(tree).encode(), imported


def _move_imports(tree: ast.Module, shipped: frozenset[str], package: str) -> Iterator[str]:
    """Point the imports of `shipped` into `package`, and yield every top-level name that is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield (top := _top(node.module))
            if top in shipped:
                node.module = f"{package}.{node.module}"
        elif isinstance(node, ast.Import):
            for alias in list(node.names):
                yield (top := _top(alias.name))
                if top in shipped:
                    alias.name = f"{package}.{alias.name}"
                    if not alias.asname:  # `import a.b` also binds `a`.
                        node.names.append(ast.alias(f"{package}.{top}", top))


def _folder_of(name: str, own: set[str]) -> Path | None:
    """Where a top-level module lies, unless pip or Python brings it."""
    if name not in own and (name in sys.stdlib_module_names or _libraries(name)):
        return None
    spec = find_spec(name)
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent if spec else None


def _libraries(module: str) -> list[str]:
    """Several may share a module, as mlflow and mlflow-skinny do. The one that bears its name brings the others."""
    names = _distributions().get(module, [])
    return [module] if module in names else names


def _top(module: str) -> str:
    return module.partition(".")[0]
