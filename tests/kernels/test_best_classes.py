"""best_classes on a case whose answer is known."""

import numpy as np


def test_best_classes_takes_the_first_of_equals_and_passes_over_nan(harness):
    data = np.zeros((2, 2, 1030), np.float32)
    data[0, 0, [1029, 517, 260]], data[0, 1, 1028], data[1, 0, :9] = 3, 0.5, np.nan
    found = harness.check("best_classes", {}, {"data": data})
    assert (found["classes"].tolist(), found["scores"].tolist()) == ([[260, 1028], [9, 0]], [[3, 0.5], [0, 0]])
