import numpy as np
import pytest

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.detect.features.expressions import evaluate

COLUMNS = {"cpu": np.array([3.0, 4]), "traffic": np.array([2.0, 0]), "disk^io (MB)": np.array([1.0, 9])}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("cpu / traffic", [1.5, np.inf]),
        ("cpu² / (traffic + 1)", [3, 16]),
        (" 1 + CPU^2 * 2", [19, 33]),
        ("disk^io (MB)", [1, 9]),
        ("-sqrt('disk^io (MB)')", [-1, -3]),
        ("cpu * 9**9**9**9", [np.inf, np.inf]),
    ],
)
def test_formulas(formula, expected):
    assert evaluate(formula, COLUMNS).tolist() == expected


@pytest.mark.parametrize(
    "formula", ["__import__('math')", "open('cpu')", "cpu.real", "cpu[0]", "lambda: cpu", "cpu +", "", "2", "-" * 999]
)
def test_anything_but_arithmetic_on_columns_is_refused(formula):
    with pytest.raises(ConfigError):
        evaluate(formula, COLUMNS)


def test_a_misspelt_column_gets_a_hint():
    with pytest.raises(ConfigError, match="Did you mean 'traffic'"):
        evaluate("cpu / trafic", COLUMNS)
