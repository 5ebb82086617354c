"""The results of a campaign, in bounded memory."""

import heapq
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from loopwright import checks
from loopwright.campaigns.draws import describe_distribution, tabulate_draws
from loopwright.campaigns.specification import FAILURE_COLUMN, CampaignSpecification, Outcome
from loopwright.errors import DesignError, suggest_name
from loopwright.files import validate_file_suffix, write_file_atomically
from loopwright.results.files.spreadsheet import escape_formula

_RUN_COLUMN = "run"
_MAX_KEPT_RUNS = 10_000
_MAX_KEPT_FAILURES = 10_000
_MAX_KEPT_WORST = 100
_QUANTILES = {"5%": 0.05, "median": 0.5, "95%": 0.95}


class _MetricStatistics:
    """One metric over all runs. The earlier of two equal runs ranks as the worse."""

    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self.minimum = math.inf
        self.maximum = -math.inf
        self.worst_heap: list[tuple[float, int, Outcome]] = []

    def add_value(self, value: float, outcome: Outcome) -> None:
        self.count += 1
        self.total += value
        self.minimum = min(self.minimum, value)
        self.maximum = max(self.maximum, value)
        push = heapq.heappush if len(self.worst_heap) < _MAX_KEPT_WORST else heapq.heappushpop
        push(self.worst_heap, (value, -outcome.number, outcome))


class Results:
    """The metrics and failures of a campaign's runs. `len` is the number of runs.

    Attributes
    ----------
    failed : int
        The number of runs that failed.
    causes : collections.Counter
        The number of failures by cause.
    stopped : str
        Why the campaign ended early, or empty.
    """

    def __init__(self, campaign: CampaignSpecification, on: str) -> None:
        self.campaign = campaign
        self.on = on
        self.stopped = ""
        self.failed = 0
        self.causes: Counter[str] = Counter()
        self._run_count = 0
        self._first_outcomes: list[Outcome] = []
        self._failed_outcomes: list[Outcome] = []
        self._statistics: dict[str, _MetricStatistics] = defaultdict(_MetricStatistics)

    def add_outcome(self, outcome: Outcome) -> None:
        """Record the next run."""
        if len(self._first_outcomes) < _MAX_KEPT_RUNS:
            self._first_outcomes.append(outcome)
        if outcome.causes and len(self._failed_outcomes) < _MAX_KEPT_FAILURES:
            self._failed_outcomes.append(outcome)
        for name in outcome.metrics:
            self._statistics[name].add_value(_get_metric(outcome, name), outcome)
        self.causes.update(outcome.causes)
        self.failed += bool(outcome.causes)
        self._run_count += 1

    def __len__(self) -> int:
        return self._run_count

    @property
    def table(self) -> pd.DataFrame:
        """The first 10,000 runs by number: the drawn values, the metrics, and the causes of `failure`."""
        return self._tabulate_outcomes(self._first_outcomes)

    @property
    def failures(self) -> pd.DataFrame:
        """The columns of `table` for the first 10,000 runs that failed."""
        return self._tabulate_outcomes(self._failed_outcomes)

    @property
    def failure_bound(self) -> float:
        """The one-sided 95% Clopper-Pearson upper bound on the probability that a run fails."""
        passed_count = len(self) - self.failed
        return float(betaincinv(self.failed + 1, passed_count, 0.95)) if passed_count else 1.0

    @property
    def spread(self) -> pd.DataFrame:
        """Summary statistics of each metric, over the runs that did not diverge. Percentiles are those of `table`."""
        rows = {}
        for name, statistics in self._statistics.items():
            values = [_get_metric(outcome, name) for outcome in self._first_outcomes if name in outcome.metrics]
            quantiles = np.quantile(values or [statistics.maximum], [*_QUANTILES.values()], method="nearest")
            rows[name] = [statistics.total / statistics.count, statistics.minimum, *quantiles, statistics.maximum]
        return pd.DataFrame.from_dict(rows, "index", columns=["mean", "least", *_QUANTILES, "most"])

    def worst(self, figure: str | None = None) -> int:
        """Return the number of the run with the largest value of the metric `figure`, or the first of `ranking`."""
        return int(self.ranking(figure, 1).index[0])

    def ranking(self, figure: str | None = None, count: int = 10) -> pd.DataFrame:
        """Return the rows of up to 100 worst runs by the metric `figure`.

        By default, runs that diverged come first, then other failures, each ordered by the first metric.
        """
        if figure is not None and figure not in self._statistics:
            raise DesignError(f"The campaign has no metric {figure!r}. {suggest_name(figure, self._statistics)}")
        checks.validate_integer(count, "count")
        name = figure or next(iter(self._statistics), "")
        worst_heap = self._statistics.get(name, _MetricStatistics()).worst_heap
        outcomes = [outcome for *_, outcome in sorted(worst_heap, reverse=True)]
        if figure is None:
            failed_outcomes = sorted(self._failed_outcomes, key=lambda outcome: -_get_metric(outcome, name))
            outcomes = failed_outcomes + [outcome for outcome in outcomes if not outcome.causes]
        return self._tabulate_outcomes(outcomes[:count])

    @property
    def summary(self) -> str:
        """The failure count, its causes and `failure_bound`, as text."""
        text = f"{self.failed:,} of {len(self):,} runs failed"
        if self.causes:
            text += ": " + ", ".join(f"{cause} ({count:,})" for cause, count in self.causes.most_common())
        text += f". With 95% confidence, the probability of failure is at most {100 * self.failure_bound:.3g}%."
        is_constant = [statistics.minimum == statistics.maximum for statistics in self._statistics.values()]
        if len(self) > 1 and is_constant and all(is_constant):
            text += " All runs gave the same metrics: check that the varied values affect the plant."
        return text

    def __repr__(self) -> str:
        lines = [f"Campaign of {self.campaign.design.name!r}. {self.stopped}".rstrip(), self.summary]
        if self._statistics:
            lines.append(self.spread.to_string(float_format="{:.3g}".format))
        if self:
            lines.append(f"The worst is run {self.worst()}: {self.campaign.case(self.worst())}.")
        return "\n".join(lines)

    def save(self, path: str | Path) -> Path:
        """Write `table`, and the later rows of `failures`, as a CSV file."""
        outcomes = {outcome.number: outcome for outcome in (*self._first_outcomes, *self._failed_outcomes)}
        table = self._tabulate_outcomes(sorted(outcomes.values()))
        table = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
        text = table.rename(columns=escape_formula).to_csv(lineterminator="\r\n")
        return write_file_atomically(validate_file_suffix(path, "csv"), text)

    def report(self, path: str | Path) -> Path:
        """Write a self-contained HTML report. The worst run is simulated again, to plot it."""
        # These import Matplotlib.
        from loopwright.campaigns.plots import draw_campaign
        from loopwright.results.reports.page import render_template

        if not self:
            raise DesignError("The campaign finished no run, so there is nothing to report.")
        worst_number = self.worst()
        worst_run = self.campaign.replay(worst_number, on=self.on)
        varied = {worst_run.get_signal(name): distribution for name, distribution in self.campaign.vary.items()}
        page = render_template(
            "campaign.html.jinja",
            title=self.campaign.design.name,
            plots=draw_campaign(self.table, list(varied), list(self._statistics), worst_number, worst_run),
            results=self,
            worst=worst_number,
            target=worst_run.target,
            varied=[f"{signal.label} {describe_distribution(value)}" for signal, value in varied.items()],
            tables={"Metrics": self.spread, "The worst runs": self.ranking()},
        )
        return write_file_atomically(validate_file_suffix(path, "html"), page)

    def _tabulate_outcomes(self, outcomes: list[Outcome]) -> pd.DataFrame:
        rows = [
            tabulate_draws(self.campaign.case(outcome.number))
            | outcome.metrics
            | {FAILURE_COLUMN: ", ".join(outcome.causes)}
            for outcome in outcomes
        ]
        numbers = pd.Index([outcome.number for outcome in outcomes], name=_RUN_COLUMN, dtype=int)
        return pd.DataFrame(rows, numbers, [*self.campaign.vary, *self._statistics, FAILURE_COLUMN])


def _get_metric(outcome: Outcome, name: str) -> float:
    """Return the metric `name`. A NaN or missing value is infinite, so that it ranks as the worst."""
    value = outcome.metrics.get(name, math.inf)
    return math.inf if math.isnan(value) else value
