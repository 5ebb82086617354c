"""Excitation signals for system identification."""

import math

import numpy as np

from loopwright.checks import validate_finite, validate_integer, validate_positive, validate_seed
from loopwright.errors import DesignError
from loopwright.schedules.base import Curve
from loopwright.signals import Array

_MAX_TONE_COUNT = 2000
_MAX_LEVEL_COUNT = 2**16
_REGISTER_BITS = 15
_PHASE_CANDIDATE_COUNT = 30
_SAMPLES_PER_CYCLE = 32


def prbs(amplitude: float, *, hold: float, offset: float = 0.0, levels: int = 2, seed: int = 0) -> Curve:
    """Create a pseudo-random binary sequence (PRBS) of maximum length, or a multilevel one.

    Parameters
    ----------
    amplitude : float
        The signal stays within `offset` ± `amplitude`, in its own unit.
    hold : float
        The shortest time between two changes, in seconds.
    offset : float
        The centre of the signal's range.
    levels : int
        The number of equally spaced levels. Identifying a nonlinear gain needs more than two.
    seed : int
        The random seed. Use a different one for each input.

    Returns
    -------
    Curve
        A function of time in seconds.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=20, reference={"voltage": lw.prbs(8, hold=0.1)})
    """
    from scipy.signal import max_len_seq

    validate_positive(amplitude, "amplitude", DesignError)
    validate_positive(hold, "hold", DesignError)
    generator = np.random.default_rng(validate_seed(seed))
    levels = validate_integer(levels, "levels", _MAX_LEVEL_COUNT, minimum=2)
    bits = np.roll(max_len_seq(_REGISTER_BITS)[0], generator.integers(2**_REGISTER_BITS))
    level_indices = bits
    if levels > 2:
        # Each change of the binary sequence goes to a different, random level.
        change_counts = np.cumsum(np.diff(bits, prepend=bits[0]) != 0)
        level_indices = np.cumsum(generator.integers(1, levels, len(bits)))[change_counts] % levels
    values = validate_finite(offset, "offset", DesignError) + amplitude * (2 * level_indices / (levels - 1) - 1)

    def evaluate_times(times: Array) -> Array:
        # The tolerance covers a time that is rounded to just before a change.
        return values[(np.floor(times / hold + 1e-5) % len(values)).astype(int)]

    return Curve(evaluate_times, f"prbs({offset:g} ± {amplitude:g} in {levels} levels, held for {hold:g} s)", hold)


def chirp(amplitude: float, *, low: float, high: float, duration: float, offset: float = 0.0) -> Curve:
    """Create a repeating logarithmic chirp (swept sine).

    Parameters
    ----------
    amplitude : float
        The signal stays within `offset` ± `amplitude`, in its own unit.
    low, high : float
        The initial and the final frequency, in Hz.
    duration : float
        The length of one sweep, in seconds.
    offset : float
        The centre of the signal's range.

    Returns
    -------
    Curve
        A function of time in seconds.

    Examples
    --------
    >>> voltage = lw.chirp(3, low=0.5, high=10, duration=5)
    """
    from scipy import signal

    validate_positive(amplitude, "amplitude", DesignError)
    _validate_band(low, high)
    validate_positive(duration, "duration", DesignError)
    offset = validate_finite(offset, "offset", DesignError)

    def evaluate_times(times: Array) -> Array:
        return offset + amplitude * signal.chirp(times % duration, low, duration, high, "logarithmic", phi=-90)

    description = f"chirp({offset:g} ± {amplitude:g}, {low:g} to {high:g} Hz in {duration:g} s)"
    return Curve(evaluate_times, description, 0.5 / high)


def multisine(amplitude: float, *, low: float, high: float, offset: float = 0.0, seed: int = 0) -> Curve:
    """Create a random-phase multisine with a flat spectrum. Of 30 sets of phases, it has the lowest crest factor.

    Parameters
    ----------
    amplitude : float
        The signal peaks at `offset` ± `amplitude`, in its own unit.
    low, high : float
        There is a tone at each multiple of `low` up to `high`, in Hz; at most 2,000.
    offset : float
        The centre of the signal's range.
    seed : int
        The random seed. Use a different one for each input.

    Returns
    -------
    Curve
        A function of time in seconds.

    Examples
    --------
    >>> voltage = lw.multisine(2, low=0.5, high=10)
    """
    validate_positive(amplitude, "amplitude", DesignError)
    _validate_band(low, high)
    tone_count = int(high / low + 1e-9)
    if tone_count > _MAX_TONE_COUNT:
        raise DesignError(
            f"high / low must give at most {_MAX_TONE_COUNT:,} tones, got {tone_count:,} from {low:g} to {high:g} Hz."
        )
    offset = validate_finite(offset, "offset", DesignError)
    sample_count = _SAMPLES_PER_CYCLE * tone_count
    candidates = np.random.default_rng(validate_seed(seed)).uniform(0, math.tau, (_PHASE_CANDIDATE_COUNT, tone_count))
    spectra = np.pad(np.exp(1j * candidates), ((0, 0), (1, 0)))
    peaks = np.abs(np.fft.irfft(spectra, sample_count)).max(axis=1) * sample_count / 2
    # The cosine bounds the ratio of the sampled peak to the peak between two samples.
    tone_amplitude = amplitude * math.cos(math.pi / _SAMPLES_PER_CYCLE) / peaks.min()
    phases = candidates[peaks.argmin()]
    frequencies = math.tau * low * np.arange(1, tone_count + 1)

    def evaluate_times(times: Array) -> Array:
        return offset + tone_amplitude * np.array([np.cos(frequencies * time + phases).sum() for time in times])

    description = f"multisine({offset:g} ± {amplitude:g}, {tone_count} tones from {low:g} to {tone_count * low:g} Hz)"
    return Curve(evaluate_times, description, 0.5 / (tone_count * low))


def _validate_band(low: float, high: float) -> None:
    if validate_positive(low, "low", DesignError) >= validate_positive(high, "high", DesignError):
        raise DesignError(f"low must be below high, got {low:g} and {high:g} Hz.")
