import numpy as np
import pandas as pd
import pytest


def payments():
    """Forty days. Each day a terminal is tampered with, and for two weeks all its payments are frauds of usual size."""
    rng, count = np.random.default_rng(0), 12_000
    days, terminal = np.sort(rng.uniform(0, 40, count)), rng.integers(400, size=count)
    return pd.DataFrame(
        {
            "event_id": np.arange(count).astype(str),
            "user_id": rng.integers(200, size=count).astype(str),
            "item_id": terminal.astype(str),
            "time": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days * 86_400 // 1, "s"),
            "amount": rng.lognormal(3.5, 0.5, count).round(2),
            "country": "DE",
            "label": ((days >= terminal - 14) & (days < terminal) & (terminal < 54)).astype(int),
        }
    )


def test_late_labels_score_no_row_again_and_teach_the_flow_and_its_model_alike(project, without_plots):
    rows = payments()
    rows.loc[11_990, ["amount", "label"]] = [90_000, 0]
    new = rows.index >= 11_400
    project.configure(
        sources=[project.source("events", rows[~new].drop(columns="label"))], detect={"cards": {"table": "events"}}
    )
    assert project.run()["detect"].status != "failed"
    given = rows.assign(label=rows.label.where(rows.index < 10_500).astype("Int64"))
    project.source("events", given)
    assert project.run()["detect"].status != "failed"

    scores = project.output("anomaly_scores").query("release == 2").set_index("row_id")
    assert sorted(scores.index) == sorted(rows.event_id[new])
    scores, real = scores.loc[rows.event_id[new]], rows.label[new].to_numpy(bool)
    assert scores.flagged[real].mean() > 0.4
    assert real[scores.flagged].mean() > 0.6
    assert scores.reason[real].str.contains("recent frauds of this item").any()
    assert scores.score.idxmax() == "11990"
    assert project.workspace.releases("detect").in_service().manifest().metrics["cards.expected_precision"] > 0.6
    assert project.output("incidents").probability.max() > 0.5

    served = project.model("detect").predict(given.drop(columns="event_id"))[new]
    for column in ("score", "probability"):
        assert served[column].to_numpy() == pytest.approx(scores[column].to_numpy())
