import numpy as np
import pandas as pd

from nightmill.lib.detect.features.matrix import FeatureSpec, build_features
from nightmill.lib.detect.model.detector import DetectorModel, fit_detector
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.housekeeping.erase_detectors import erase_from_detectors
from nightmill.lib.serving.detect import load_detectors, save_detectors


def test_a_person_goes_and_a_machine_with_the_same_id_stays(tmp_path):
    ids, models = ["7", "8"] * 50, {}
    rows = pd.DataFrame({"user_id": ids, "host": ids, "load": np.random.default_rng(0).normal(size=100)})
    for entity in ("host", "user_id"):
        spec = FeatureSpec(settings=DetectorSettings(table="live", entity=entity), numeric=["load"], timezone="UTC")
        features = build_features(rows, spec.numeric, spec.settings, spec.timezone)
        models[entity] = DetectorModel(spec, fit_detector(features, spec.settings, 0).suppressing(features))
    save_detectors(tmp_path, models)

    assert [erase_from_detectors(tmp_path, "7") for _ in range(2)] == [True, False]
    machines, people = (model.detector for model in load_detectors(tmp_path).values())
    assert (set(machines.baselines), set(machines.suppressions)) == ({"", "7", "8"}, {"7", "8"})
    assert (set(people.baselines), set(people.suppressions)) == ({"", "8"}, {"8"})
    others = features[features.entities == "8"]
    pd.testing.assert_frame_equal(people.predict(others), models["user_id"].detector.predict(others))
