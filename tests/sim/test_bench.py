import io
import math

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.examples import cart_pole
from loopwright.examples.dc_motor import design, motor, scenario
from loopwright.sim.bench.console import Console, read_script


@pytest.mark.parametrize("on", ["sil", "stm32f405"])
def test_manual_settings_match_scheduled_ones(on):
    unscheduled = lw.Scenario(motor, duration=1.5, noise={"speed": 0.02}, preview=False)
    with lw.Bench(design, unscheduled, on) as bench:
        assert bench.advance(0.5)
        bench.set("speed", 2)
        bench.advance(0.1)
        bench.set("voltage.high", 5)
        assert (bench.get("voltage.high"), bench.get("weight.speed"), bench.get("speed")) == (5, 100, 2)
        assert not bench.advance()
    scheduled = unscheduled.replace(
        reference={"speed": lw.steps({0.5: 2})}, tunables={"voltage.high": lw.steps({0.6: 5})}
    )
    assert bench.run.difference(lw.simulate(design, scheduled, on))["voltage"].worst == 0
    assert bench.run["voltage"][:60].max() > 20
    assert bench.run["voltage"][60:].max() <= 5


def test_invalid_value_has_no_effect():
    with lw.Bench(design, scenario) as bench:
        bench.set("voltage.low", -1)
        for name, value, message in (
            ("voltage.high", 30, "from -24 to 24"),
            ("voltage.high", -2, "would cross"),
            ("weight.speed", math.nan, "finite"),
            ("speed", 1e39, "float32"),
            ("sped", 1, "Did you mean 'speed'"),
        ):
            with pytest.raises(DesignError, match=message):
                bench.set(name, value)
        assert bench.get("voltage.high") == 24
        bench.advance(1)
    assert list(bench.run.tunables) == ["voltage.low"]
    with pytest.raises(DesignError, match="not connected"):
        bench.advance(1)


def test_console_lists_reads_and_sets():
    with lw.Bench(design, scenario) as bench:
        console = Console(bench)
        assert console.execute_command("list WEIGHT.s") == ["weight.speed = 100   (from 0)"]
        console.execute_command("  weight.speed=50 ")
        assert console.execute_command("weight.speed") == ["weight.speed = 50   (from 0)"]
        with pytest.raises(DesignError, match=r"Line 3 .* needs a number"):
            list(console.execute_script(["wait 0.5", "# slower", "speed = fast"]))
        assert bench.time == 0.5


def test_script_may_have_a_byte_order_mark_and_any_line_ending():
    stream = io.StringIO("\ufeff# start\rarm\r\nquit", newline="\n")
    assert read_script(stream) == ["# start", "arm", "quit"]


@pytest.mark.parametrize("seed", range(4))
def test_a_replay_through_the_same_firmware_is_exact(seed, tmp_path):
    random = np.random.default_rng(seed)
    varied_scenario = scenario.replace(
        duration=2, reference={"speed": math.sin}, dropout={"speed": 0.05}, tunables={"weight.voltage": 0.01}, seed=seed
    )
    with lw.Bench(design, varied_scenario, save=tmp_path / "run.csv") as bench:
        bench.advance(random.uniform(0, 1))
        for name in random.choice(["speed", "voltage", "weight.speed"], 2 * seed).tolist():
            bench.set(name, random.uniform(0, 3))
            bench.advance(random.uniform(0, 0.15))
        bench.advance(0.05)
    replayed = lw.replay(design, tmp_path / "run.csv")
    with pytest.raises(DesignError, match="would replace the recording"):
        lw.replay(design, tmp_path / "run.csv", save=tmp_path / "run.csv")
    assert {name: difference.worst for name, difference in replayed.difference(bench.run).items()} == dict.fromkeys(
        ["voltage", "speed", "current", "load"], 0
    )


def test_replay_shows_the_first_difference_of_new_firmware(tmp_path):
    run = lw.simulate(design, scenario.replace(noise={}))
    bounds = {"voltage": (-24, 10), "current": lw.Soft(-6.5, 6.5)}
    limited_design = lw.Design(design.controller.replace(bounds=bounds), design.estimator)
    replayed = lw.replay(limited_design, run)
    deviation = np.abs(replayed["voltage"] - run["voltage"])
    assert deviation[:79].max() < 1e-3
    assert replayed["voltage"].max() <= 10
    assert replayed.difference(run)["voltage"] == pytest.approx(
        (deviation.max(), deviation.argmax() / 100, np.sqrt(np.mean(deviation**2)))
    )
    assert "voltage difference [V]" in lw.compare([run, replayed], tmp_path / "both.html").read_text()
    with pytest.raises(DesignError, match="Use one period"):
        lw.replay(cart_pole.design, run)


def test_streamed_file_has_every_completed_step(tmp_path):
    path = tmp_path / "run.csv"
    with lw.Bench(design, scenario, save=path) as bench:
        bench.advance(1)
        bench.set("weight.speed", 7)
        bench.advance(0.5)
        partial_run = lw.Run.load(path)
        assert "ended before" in partial_run.stopped
        assert partial_run.tunables["weight.speed"][[99, 100]].tolist() == [100, 7]
        np.testing.assert_array_equal(partial_run.cost, bench.run.cost)
        assert len(lw.read_log(path)) == 150
        (tmp_path / "cut.csv").write_bytes(path.read_bytes()[:-9])
        assert len(lw.Run.load(tmp_path / "cut.csv")) == 149
    assert lw.Run.load(path).stopped == ""


@pytest.mark.slow
def test_long_metadata_continues_in_further_cells(tmp_path):
    with lw.Bench(design, scenario.replace(duration=40), save=tmp_path / "run.csv") as bench:
        while bench.advance(0.01):
            bench.set("speed", math.sin(bench.time))
    assert lw.Run.load(tmp_path / "run.csv").setup == bench.run.setup
    assert len(lw.read_log(tmp_path / "run.csv")) == 4000
