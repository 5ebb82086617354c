import csv
import gc
import os
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import stats

import loopwright as lw
from loopwright.campaigns import results as results_module

# Under input = -x it settles at load / (1 - growth), and diverges once growth passes 1.
PLANT = lw.Model(
    states={"x": "m"},
    inputs=["u"],
    parameters={"load": 0.0, "growth": 0.0},
    dynamics=lambda v: [20 * (v.u + v.load + v.growth * v.x)],
)
DESIGN = lw.Design(lw.PID(PLANT, dt=0.01, track="x", kp=1))
SCENARIO = lw.Scenario(PLANT, duration=1)
OFFSET = {"offset": lambda run: run["x"][-1]}


def create_campaign(scenario=SCENARIO, **options):
    return lw.Campaign(DESIGN, scenario, **{"vary": {"load": (0, 1)}, "measure": OFFSET} | options)


def test_metrics_and_failures_agree_with_the_closed_form():
    campaign = create_campaign(
        vary={"load": stats.norm(1, 0.1), "growth": [-1, 0]}, fails={"far": lambda r: r["x"][-1] > 1}
    )
    results = campaign.run(60, workers=1)
    table = results.table
    exact = table.load / (1 - table.growth)
    np.testing.assert_allclose(table.offset, exact, rtol=1e-6)
    assert list(results.failures.index) == list(table.index[exact > 1])
    assert 5 < results.failed == results.causes["far"] == (exact > 1).sum()
    np.testing.assert_allclose(
        results.spread.loc["offset", ["mean", "least", "most"]], exact.agg(["mean", "min", "max"]), 1e-6
    )
    assert list(results.ranking("offset").index) == list(exact.nlargest(10).index)
    assert campaign.replay(results.worst())["x"][-1] == table.offset.max()
    interval = stats.binomtest(results.failed, 60, alternative="less").proportion_ci(0.95)
    assert results.failure_bound == pytest.approx(interval.high)


def test_draws_are_uniform_independent_and_unchanged_by_another_variable():
    one = create_campaign()
    two = create_campaign(vary={"x": (0, 1), "load": (0, 1)})
    drawn = np.array([[one.case(n).load, two.case(n).load, two.case(n).x] for n in range(500)]).T
    assert np.array_equal(drawn[0], drawn[1])
    assert stats.kstest(drawn[0], "uniform").pvalue > 0.01 < stats.pearsonr(drawn[1], drawn[2]).pvalue
    assert two.replay(7)["x"][0] == drawn[2, 7]
    assert create_campaign(seed=1).case(0).load != drawn[0, 0]


def test_a_value_is_never_hidden_by_a_member_of_its_case():
    assert create_campaign(lambda _: SCENARIO, vary={"cells": [4]}).case(0).cells == 4
    for name in (name for name in dir(create_campaign().case(0)) if not name.startswith("_")):
        with pytest.raises(lw.LoopwrightError, match="cannot use the name"):
            create_campaign(lambda _: SCENARIO, vary={name: [4]})


@pytest.mark.slow
def test_the_results_are_the_same_in_one_process_in_several_and_on_a_cluster():
    process_metric = {"process": lambda _: os.getpid()}
    campaign = create_campaign(lambda c: SCENARIO.replace(noise={"x": c.load}), measure=OFFSET | process_metric)
    serial = campaign.run(110, workers=1).table
    pool = campaign.run(110, workers=2).table
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        remote = campaign.run(110, client=client).table
    assert serial.offset.nunique() == 110
    for table in (pool, remote):
        assert table.offset.equals(serial.offset)
        assert os.getpid() not in set(table.process[1:])


def test_a_plant_that_diverges_fails_and_is_reported_first(tmp_path):
    campaign = create_campaign(vary={"load": (0.5, 1), "growth": [0, 10]}, measure={"<b>$x^$": OFFSET["offset"]})
    results = campaign.run(12, workers=1)
    assert 0 < results.causes["plant diverged"] == (results.table.growth == 10).sum() < 12
    assert "diverged" in campaign.replay(results.worst()).stopped
    page = results.report(tmp_path / "report.html").read_text()
    assert f"{results.failed} of 12 runs failed" in page
    assert "&lt;b&gt;$x^$" in page
    assert "<b>$" not in page


def test_supervisor_trip_fails_unless_its_rule_is_replaced():
    guarded = lw.Design(DESIGN.controller, supervisor=lw.Supervisor(envelope={"x": (-0.5, 0.5)}))
    results = create_campaign(fails={"never": lambda _: False}).with_design(guarded).run(12, workers=1)
    assert 0 < results.causes["supervisor tripped"] == (results.table.load > 0.5).sum()
    assert (
        not create_campaign(fails={"supervisor tripped": lambda _: False})
        .with_design(guarded)
        .run(12, workers=1)
        .failed
    )


def test_identical_metrics_are_reported():
    assert "same metrics" in create_campaign(vary={}).run(3, workers=1).summary
    assert "same metrics" not in create_campaign().run(3, workers=1).summary


def test_the_saved_table_has_every_number_and_no_formula(tmp_path):
    results = create_campaign(measure={"=1+1": OFFSET["offset"]}, fails={"@far": lambda _: True}).run(3, workers=1)
    header, *rows = csv.reader(results.save(tmp_path / "runs.csv").read_text().splitlines())
    assert header == ["run", "load", "'=1+1", "failure"]
    assert [(float(row[2]), row[3]) for row in rows] == [(value, "'@far") for value in results.table["=1+1"]]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_keeps_the_completed_runs(workers):
    parent = os.getpid()

    def create_scenario(case):
        if case.number == 30:
            os.kill(parent, signal.SIGINT)
        return SCENARIO

    results = create_campaign(create_scenario).run(10**5, workers=workers)
    assert results.stopped.startswith(f"Interrupted after {len(results)} of")
    assert list(results.table.index) == list(range(len(results)))
    assert len(results) == 30 or workers > 1


@pytest.mark.slow
def test_memory_stops_growing_and_late_runs_still_count(monkeypatch):
    for limit in ("_MAX_KEPT_RUNS", "_MAX_KEPT_FAILURES", "_MAX_KEPT_WORST"):
        monkeypatch.setattr(results_module, limit, 5)
    allocated_bytes = {}

    def create_scenario(case):
        if case.number in (50, 250):
            # The interpreter slowly fills this cache with the names that CasADi looks up.
            sys._clear_type_cache()
            gc.collect()
            allocated_bytes[case.number] = tracemalloc.get_traced_memory()[0]
        return SCENARIO.replace(duration=0.02, parameters={"load": case.number})

    campaign = create_campaign(create_scenario, fails={"always": lambda _: True})
    campaign.replay(0)
    tracemalloc.start()
    try:
        results = campaign.run(251, workers=1)
    finally:
        tracemalloc.stop()
    assert allocated_bytes[250] - allocated_bytes[50] < 200 * 100
    assert (results.failed, len(results.table), results.worst("offset")) == (251, 5, 250)


def test_an_error_names_its_run_and_keeps_the_earlier_ones():
    with pytest.raises(ZeroDivisionError, match="in run 3 of the campaign: load = ") as caught:
        create_campaign(lambda case: SCENARIO.replace(initial={"x": 1 / (case.number - 3)})).run(5, workers=1)
    assert len(caught.value.results) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"laod": (0, 1)}}, "Did you mean 'load'"),
        ({"vary": {"load": (1, 0)}}, "low <= high"),
        ({"vary": {"load": 3}}, "must be a range"),
        ({"scenario": lambda case: case.mass}, "'mass', which is not varied"),
        ({"scenario": lambda case: None}, "must return an lw.Scenario"),
        ({"measure": {"all": lambda run: run["x"]}}, "must return one number"),
        ({"measure": {"load": len}}, "Rename it"),
        ({"fails": {"far": lambda run: run["x"] > 1}}, r"Add \.any"),
        ({"fails": len}, "function of a run"),
        ({"fails": {"locked": lambda run, lock=threading.Lock(): lock.locked()}}, "workers=1"),  # noqa: B008
    ],
)
def test_invalid_arguments_raise_loopwright_error(options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        create_campaign(**options).run(100, workers=2)
