"""Ensemble distillation, for a log that is too short to determine one network.

Networks that fit a short log equally well differ where it has no data, and their mean is far more accurate than most
of them. One student network learns that mean on synthetic inputs, so that the firmware still gets one small model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.stats import trim_mean

from loopwright.identification.equations.state_space import StateSpaceCandidate
from loopwright.identification.training.search import Search
from loopwright.identification.training.shooting import Problem, iterate_levenberg_marquardt, simulate_segments
from loopwright.identification.training.trainer import ScoredCandidate
from loopwright.signals import Array

_QUANTILE_COUNT = 13


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings:
    # The number of output values in the longest log that gets an ensemble.
    max_value_count: int = 4096
    member_count: int = 24
    # The number of members by which each alternative order or output network is evaluated.
    trial_count: int = 3
    first_window: int = 128
    iteration_count: int = 25
    synthetic_sample_count: int = 12288
    # Fractions of the default weight decay. Averaging provides much of the regularisation.
    member_decay: float = 0.7
    student_decay: float = 0.03
    # A few large weights make sharp features, which a short log cannot locate, so the penalty stays quadratic.
    regularisation_scale: float = 30.0
    # A further state, which can overfit, and the output network must reduce the training error to these fractions.
    state_ratio: float = 0.4
    output_network_ratio: float = 0.9
    # A member whose error is this many times the lower quartile is excluded.
    outlier_ratio: float = 2.0
    # Samples on which the members differ by more than this many standard deviations of an output are masked.
    max_disagreement: float = 0.5


class Ensemble:
    def __init__(self, search: Search, settings: EnsembleSettings) -> None:
        self._search = search
        self._settings = settings
        self._segments = search.dataset.select_segments(includes_held_out=True)
        self._trained_count = 0

    def distil_student(self, priors: Iterator[StateSpaceCandidate]) -> StateSpaceCandidate | None:
        """Return the student, or None if no member fits the log. `priors` are linear models of ascending order."""
        settings = self._settings
        has_output_network = bool(self._search.task.non_kinematic_outputs)
        prior = next(priors)
        members = self._train_members(prior, has_output_network, settings.trial_count)
        for larger_prior in priors:
            others = self._train_members(larger_prior, has_output_network, settings.trial_count)
            if _get_min_error(others) > settings.state_ratio * _get_min_error(members):
                break
            prior = larger_prior
            members = others
        if has_output_network:
            others = self._train_members(prior, False, settings.trial_count)
            if _get_min_error(members) > settings.output_network_ratio * _get_min_error(others):
                has_output_network = False
                members = others
        members += self._train_members(prior, has_output_network, settings.member_count - settings.trial_count)
        max_error = settings.outlier_ratio * np.percentile([member.error for member in members], 25, method="lower")
        teachers = [member.candidate for member in members if member.error < max_error]
        return self._train_student(teachers) if teachers else None

    def _train_members(self, prior: StateSpaceCandidate, has_output_network: bool, count: int) -> list[ScoredCandidate]:
        settings = self._settings
        trainer = self._search.trainer
        members = []
        for _ in range(count):
            member = prior.add_units(
                trainer.random, state_unit_count=_count_units(prior), has_output_network=has_output_network
            )
            for window in trainer.list_windows(settings.first_window):
                iterates = trainer.iterate_candidate(
                    member,
                    self._segments,
                    window,
                    decay_factors=settings.member_decay * member.decay_factors,
                    regularisation_scale=settings.regularisation_scale,
                )
                member = _get_last_iterate(member, iterates, settings.iteration_count)
            members.append(trainer.score_candidate(member, is_held_out=False))
            self._trained_count += 1
            fraction = min(1, self._trained_count / (settings.member_count + 3 * settings.trial_count))
            self._search.report_progress("Ensemble of networks", 0.9 + 0.1 * fraction)
        return members

    def _train_student(self, teachers: list[StateSpaceCandidate]) -> StateSpaceCandidate:
        settings = self._settings
        dataset = self._search.dataset
        random = self._search.random
        rows = self._segments.rows
        # Each synthetic segment starts in the initial state of a real one.
        segment_indices = np.arange(settings.synthetic_sample_count // dataset.segment_length) % len(rows)
        inputs = np.array([generate_surrogate(dataset.u, dataset.segment_length, random) for _ in segment_indices])
        states = []
        predictions = []
        for teacher in teachers:
            start = replace(teacher.estimate, states=teacher.estimate.states[segment_indices])
            teacher_states, teacher_outputs = simulate_segments(teacher.equations, start, inputs)
            states.append(teacher_states)
            predictions.append(teacher_outputs)
        targets = trim_mean(np.array(predictions), 0.2, axis=0)
        deviations = np.abs(np.array(predictions) - targets)
        mask = (np.median(deviations, axis=0) < settings.max_disagreement).all(axis=-1)

        nearest_index = int(deviations[:, mask].mean(axis=(1, 2)).argmin()) if mask.any() else 0
        student = teachers[nearest_index].add_units(random, state_unit_count=2 * _count_units(teachers[0]))
        problem = Problem(
            equations=student.equations,
            inputs=np.concatenate([dataset.u[rows], inputs]),
            outputs=np.concatenate([dataset.y[rows], targets]),
            mask=np.concatenate([self._segments.mask, mask]),
            trainable_mask=student.trainable_mask,
            decay_factors=settings.student_decay * student.decay_factors,
            huber=self._search.task.training.huber,
        )
        estimate = replace(student.estimate, states=np.concatenate([student.estimate.states, states[nearest_index]]))
        iterates = iterate_levenberg_marquardt(problem, estimate, dataset.segment_length)
        estimate = _get_last_iterate(estimate, iterates, 2 * settings.iteration_count)
        return replace(student, estimate=replace(estimate, states=estimate.states[: len(rows)]))


def generate_surrogate(inputs: Array, length: int, random: np.random.Generator) -> Array:
    """Return phase-randomised inputs with the same range, and nearly the same distribution and (cross-)spectra."""
    # A jump from the last sample back to the first would add frequencies that the log does not have.
    spectrum = np.fft.rfft(inputs - np.linspace(inputs[0], inputs[-1], len(inputs)), axis=0)
    phases = np.exp(2j * np.pi * random.random((len(spectrum), 1)))
    randomised = np.fft.irfft(spectrum * phases, len(inputs), axis=0)
    levels = np.linspace(0, 1, _QUANTILE_COUNT)
    columns = [
        np.interp(column, np.quantile(column, levels), np.quantile(original, levels))
        for column, original in zip(randomised.T, inputs.T, strict=True)
    ]
    return np.column_stack(columns)[np.arange(length) % len(inputs)]


def _get_last_iterate(start: Any, iterates: Iterator[tuple[Any, float]], iteration_count: int) -> Any:
    return [start, *(iterate for iterate, _ in islice(iterates, iteration_count))][-1]


def _count_units(candidate: StateSpaceCandidate) -> int:
    return candidate.equations.state_count + candidate.equations.input_count + 2


def _get_min_error(members: list[ScoredCandidate]) -> float:
    return min(member.error for member in members)
