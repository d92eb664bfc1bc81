"""The training budget of a night. It follows the data's size and never the clock, so results repeat."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Budget:
    windows: int
    """Cuts in time, the one for validation included."""
    window_users: int
    trials: int
    """For each tuned model."""
    tower_steps: int
    ranker_steps: int
    depth: int
    """Candidates from each source."""
    sweeps: int
    """Of the Gibbs sampler."""
    validation_rows: int = 1_000_000
    """Tuning and validation take a sample of the users with about so many rows."""

    @classmethod
    def for_rows(cls, rows: int) -> "Budget":
        def by_size(*values: float) -> int:
            """Between the values for a thousand, 100,000, a million and three million rows."""
            return round(float(np.interp(np.log10(rows), [3, 5, 6, 6.5], values)))

        return cls(
            windows=by_size(3, 7, 4, 3),
            window_users=5_000,
            trials=by_size(2, 10, 5, 2),
            tower_steps=by_size(60, 300, 600, 1_200),
            ranker_steps=by_size(100, 500, 500, 400),
            depth=by_size(50, 50, 50, 25),
            sweeps=by_size(60, 200, 80, 30),
        )
