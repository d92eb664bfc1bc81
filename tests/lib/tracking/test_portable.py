import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from nightmill.lib.core.imports import unpacked
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.tracking.portable import _bundle, portable_model

PLUG_IN = b"""
import numpy as np
import nightmill.lib.store.arrays
from mlflow.models import infer_signature
from pathlib import Path
from . import factor

class Scaled:
    def __init__(self, path):
        self.weights = nightmill.lib.store.arrays.load_arrays(Path(path) / "weights.npz")["weights"]

    def predict(self, model_input, params=None):
        return model_input * self.weights * factor.FACTOR

_load_pyfunc = Scaled

def describe(path):
    return infer_signature(np.ones(1), np.ones(1)), np.ones(1)
"""
WITHOUT_NIGHTMILL = """
import os, sys, mlflow.pyfunc, numpy
sys.modules.update(nightmill=None, scaling=None, beside=None)
os.environ.pop("GOMP_SPINCOUNT")
models = [mlflow.pyfunc.load_model(path) for path in sys.argv[1:]]
print([model.predict(numpy.ones(1)).item() for model in models], "GOMP_SPINCOUNT" in os.environ)
"""


@pytest.mark.parametrize(
    ("flow", "libraries"),
    [
        ("policy", "mlflow numpy"),
        ("train", "loky mlflow numba numpy pandas pyarrow pydantic scipy threadpoolctl"),
        ("refresh", "loky mlflow numba numpy pandas pyarrow pydantic scipy threadpoolctl"),
        ("value", "duckdb mlflow numba numpy pandas scipy tzdata"),
        ("segment", "mlflow numpy pandas scipy"),
        ("detect", "duckdb mlflow numba numpy pandas pyarrow pydantic rich scipy threadpoolctl tzdata"),
    ],
)
def test_a_model_requires_only_what_its_code_imports(flow, libraries):
    assert [line.partition("==")[0] for line in _bundle(f"nightmill.lib.serving.{flow}")[2]] == libraries.split()


def test_two_versions_of_a_users_loader_answer_in_one_process_without_their_sources(tmp_path, monkeypatch):
    save_arrays(tmp_path / "files" / "weights.npz", {"weights": np.array([10.0])})
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        (tmp_path / name).touch()
    before = list(sys.path)
    for factor in (2, 3):
        code = {"scaling/__init__.py": b"", "scaling/loader.py": PLUG_IN, "beside.py": b"FACTOR = %d" % factor}
        with unpacked(code | {"scaling/factor.py": b"from beside import FACTOR"}) as folder:
            sys.path.append(str(folder))
            with portable_model(import_module("scaling.loader"), tmp_path / "files", tmp_path) as saved:
                shutil.copytree(saved, tmp_path / str(factor))
    assert sys.path == before
    assert [*tmp_path.glob("2/uv.lock"), *tmp_path.rglob("__pycache__"), *tmp_path.glob("nightmill*")] == []
    done = subprocess.run([sys.executable, "-c", WITHOUT_NIGHTMILL, "2", "3"], capture_output=True, text=True)
    assert done.stdout == "[20.0, 30.0] False\n", done.stderr


KERNEL = b"""
import numpy as np
from mlflow.models import infer_signature
from nightmill.lib.core import trees

class _load_pyfunc:
    def __init__(self, path):
        pass

    def predict(self, model_input, params=None):
        kernels = [value for value in vars(trees).values() if hasattr(value, "py_func")]
        assert kernels and trees.__name__.startswith("nightmill_")
        assert {kernel.py_func.__module__ for kernel in kernels} == {"nightmill.lib.core.trees"}
        return model_input

def describe(path):
    return infer_signature(np.ones(1), np.ones(1)), np.ones(1)
"""


def test_saving_a_model_copies_no_file_and_compiles_no_kernel_again(tmp_path):
    save_arrays(weights := tmp_path / "files" / "weights.npz", {"weights": np.ones(1)})
    with unpacked({"kernel_loader.py": KERNEL}) as folder:
        sys.path.append(str(folder))
        with portable_model(import_module("kernel_loader"), weights.parent, tmp_path) as saved:
            assert (saved / "data/model/weights.npz").samefile(weights)
