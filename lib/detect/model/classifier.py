"""What was learned from labels: each row's probability of being real, and where it beat the density also its score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.fraud_rates import LabelPeriod
from nightmill.lib.core.trees import Trees


@dataclass(frozen=True)
class Classifier:
    trees: Trees
    period: LabelPeriod
    """Of the labels that it knows. It leaves the rows of that time to the density."""
    typical: float
    """The median log odds of normal rows."""
    spread: float
    """How far the highest 1% of them lie above it."""
    decides: bool
    """Whether it scores and flags rows. Otherwise its trees only turn the density's score into a probability."""

    def revised(self, scores: pd.DataFrame, log_odds: Floats) -> pd.DataFrame:
        """The density's `scores`. What the density flags stays flagged and high, as it may be a new kind of anomaly."""
        if not self.decides:
            return scores.assign(probability=expit(log_odds))
        score, limit = np.arcsinh((log_odds - self.typical) / self.spread), np.arcsinh(-self.typical / self.spread)
        score = np.where(scores["flagged"], np.maximum(score, np.maximum(scores["score"], limit)), score)
        return scores.assign(score=score, flagged=scores["flagged"] | (log_odds > 0), probability=expit(log_odds))
