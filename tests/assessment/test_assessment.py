"""The assessment of a model that is exact, whose errors are therefore the log's noise."""

import numpy as np
import pytest
from scipy.signal import lfilter

import loopwright as lw
from loopwright.identification import LearnedModel
from loopwright.identification.storage import FitMetadata

NOISE = 0.01


def test_errors_of_an_exact_model_are_the_measurement_noise():
    metadata = FitMetadata(
        structure_name="linear",
        measured_names=["y"],
        state_deviations=[1.0],
        sample_time=0.1,
        integrator=None,
        training_step=0.1,
        observer_gain=None,
        weight_count=2,
        training_ranges={"u": (-0.5, 1.0), "y": (-1.0, 1.0)},
    )
    model = LearnedModel(lw.Model.from_matrices([[0.8]], [[0.2]], states=["y"], inputs=["u"], dt=0.1), metadata)
    random = np.random.default_rng(0)
    u = random.uniform(-1, 1, 600)
    y = lfilter([0, 0.2], [1, -0.8], u) + random.normal(0, NOISE, len(u))
    assessment = lw.assess(model, {"u": u, "y": y}, dt=0.1)
    assert assessment.errors.loc["y"].tolist() == pytest.approx([NOISE] * 3, rel=0.2)
    assert assessment.ranges.loc["u", "% outside"] == pytest.approx(100 * np.mean(u < -0.5))
    # Four standard deviations of the autocorrelation of white noise.
    assert np.abs(assessment.trials[0].compute_autocorrelation("y")).max() < 4 / np.sqrt(len(u))
