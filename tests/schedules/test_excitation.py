"""Excitation signals and gusts against their spectra and closed forms."""

import numpy as np
import pytest

import loopwright as lw


def sample_signal(signal, step_count, dt):
    return np.array([signal(round(step * dt, 12)) for step in range(step_count)])


@pytest.mark.slow
def test_a_prbs_is_white_and_holds_its_values():
    values = sample_signal(lw.prbs(2, hold=0.03, offset=1), 3 * 32767, 0.01).reshape(-1, 3)
    assert set(values.ravel()) == {-1, 3}
    assert not np.ptp(values, axis=1).any()
    assert np.ptp(np.abs(np.fft.rfft(values[:, 0]))[1:]) < 1e-6
    assert set(sample_signal(lw.prbs(2, hold=1, levels=5), 300, 1)) == {-2, -1, 0, 1, 2}


def test_chirp_matches_its_closed_form_and_repeats():
    growth_rate = np.log(10 / 0.5) / 5
    phase = 2 * np.pi * 0.5 * np.expm1(growth_rate * 0.01 * np.arange(500)) / growth_rate
    actual = sample_signal(lw.chirp(3, low=0.5, high=10, duration=5), 1000, 0.01)
    assert actual == pytest.approx(np.tile(3 * np.sin(phase), 2), abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_multisine_is_flat_and_keeps_its_amplitude(seed):
    values = sample_signal(lw.multisine(2, low=0.5, high=10, seed=seed), 4000, 0.0005)
    spectrum = np.abs(np.fft.rfft(values))
    assert np.ptp(spectrum[1:21]) < 1e-6
    assert spectrum[21:].max() < 1e-6
    assert 1.97 < np.abs(values).max() <= 2


def test_gusts_have_the_dryden_variance_and_autocorrelation():
    times = np.arange(0, 400, 0.1)
    curves = [lw.gusts(0.5, mean=3, time_constant=2, seed=seed) for seed in range(20)]
    winds = np.array([curve.evaluate_times(times) for curve in curves]) - 3
    assert np.sqrt(np.mean(winds**2)) == pytest.approx(0.5, rel=0.05)
    assert np.mean(winds[:, 20:] * winds[:, :-20]) / 0.25 == pytest.approx(np.exp(-1), abs=0.05)
