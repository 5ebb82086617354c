"""Training examples: the features of each step of a run, labelled with the inputs that the teacher's C computes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from loopwright.design.specification import Design
from loopwright.imitation.features import Features
from loopwright.protocol import Mode, Status
from loopwright.results.run import Run
from loopwright.signals import Array, get_names
from loopwright.sim.loop.playback import replay


@dataclass(frozen=True)
class Examples:
    """A row for each step: the `features`, the teacher's `inputs`, and the `run_inputs` of the run's controller."""

    features: Array
    inputs: Array
    run_inputs: Array

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Examples":
        return Examples(self.features[rows], self.inputs[rows], self.run_inputs[rows])


def join_examples(parts: Sequence[Examples]) -> Examples:
    return Examples(
        np.vstack([part.features for part in parts]),
        np.vstack([part.inputs for part in parts]),
        np.vstack([part.run_inputs for part in parts]),
    )


class Recorder:
    """Replays runs through the teacher without its estimator, delay compensation and supervisor.

    Those surround the network too, so the labels depend only on the network's own arguments, whichever controller ran.
    """

    def __init__(self, design: Design, features: Features) -> None:
        self._bare_design = design.isolate_controller()
        self._features = features
        self._delay_steps = design.delay.nearest_steps

    def label_run(self, run: Run) -> Examples:
        """Return an example for each step of `run` that is armed and in which the teacher has a solution."""
        observed, settings = self._features.extract_arguments(run)
        tunables = {name: np.nan_to_num(values) for name, values in settings.items()}
        final_preview = tuple(preview for preview in run.setup.reference_previews if preview[0] == len(run))
        setup = replace(run.setup, tuned=tuple(tunables), reference_previews=final_preview, events=())
        teacher_run = replay(self._bare_design, replace(run, setup=setup, measurements=observed, tunables=tunables))
        input_names = get_names(self._bare_design.inputs)
        inputs = np.column_stack([teacher_run.inputs[name] for name in input_names])
        run_inputs = np.column_stack([run.inputs[name] for name in input_names])
        # With a delay, the input for a state was computed that much earlier. The first states have none.
        run_inputs = np.vstack([inputs[: self._delay_steps], run_inputs])[: len(run_inputs)]
        features = self._features.compute_table(run, inputs)
        is_solved = ~np.isin(teacher_run.status, (Status.FAILED, Status.BAD_MEASUREMENT))
        is_usable = is_solved & (run.mode == Mode.ARMED) & np.isfinite(features).all(axis=1)
        return Examples(features, inputs, run_inputs)[is_usable]
