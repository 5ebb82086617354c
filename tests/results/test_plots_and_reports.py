from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.examples import dc_motor
from loopwright.results.plots.drawing import plot_panels
from loopwright.results.plots.panels import Panel, select_extrema
from loopwright.results.run import compare


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = set()
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name.endswith(("href", "src"))}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_labelled(motor_run, tmp_path):
    page = Page(motor_run.report(tmp_path / "report.html"))
    assert all(link.startswith(("#", "data:")) for link in page.links)
    for text in ("speed [rad/s]", "voltage [V]", "load [N m]", "speed error [rad/s]", "time [s]", "computing [µs]"):
        assert text in page.text
    assert f"RMS {motor_run.rms_error('speed'):.3g} rad/s" in page.text
    assert "solved" in page.text


def test_names_are_escaped_in_a_comparison_of_different_designs(motor_run, special_names_run, tmp_path):
    page = Page(compare({"<i>special": special_names_run, "motor": motor_run}, tmp_path / "report.html"))
    assert not page.tags & {"script", "b", "i"}
    assert all(
        text in page.text for text in ("<script>alert(1)</script>", "<i>special", "$\\frac$", "速度", "speed [rad/s]")
    )


@pytest.mark.slow
def test_a_long_run_makes_a_small_report(tmp_path):
    long_run = lw.simulate(dc_motor.design, lw.Scenario(dc_motor.motor, duration=500, noise={"speed": 0.02}))
    assert long_run.report(tmp_path / "report.html").stat().st_size < 1e6


@pytest.mark.slow
@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 100_000), st.floats(0, 1, exclude_max=True), st.sampled_from([-1, 1]))
def test_decimation_keeps_every_spike(count, position, sign):
    values = np.sin(np.arange(count))
    values[int(position * count)] = 5 * sign
    indices = select_extrema(values)
    assert len(indices) <= 2400
    assert {0, int(position * count), count - 1} <= set(indices.tolist())
    assert indices.max() < count


def test_plot_has_units_on_every_axis(motor_run, tmp_path):
    figure = motor_run.plot(tmp_path / "run.png")
    assert [axes.get_ylabel() for axes in figure.axes] == ["speed [rad/s]", "current [A]", "voltage [V]", "load [N m]"]
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_fast_loop_is_shown_in_milliseconds(tmp_path):
    coil = lw.Model(states={"current": "A"}, inputs={"voltage": "V"}, dynamics=lambda v: [1e3 * v.voltage])
    design = lw.Design(lw.PID(coil, dt=5e-5, track="current", kp=2))
    run = lw.simulate(design, lw.Scenario(coil, duration=0.004, reference={"current": 1}))
    # The error shrinks by a tenth at each step, so it takes 37.1 steps to reach 2%.
    assert "80 steps of 50 µs" in repr(run)
    assert "settles to 2% in 1.86 ms" in repr(run)
    axes = run.plot(tmp_path / "run.svg").axes[-1]
    assert (axes.get_xlabel(), axes.xaxis.get_major_formatter()(0.002)) == ("time [ms]", "2")


def test_font_fallback_draws_other_scripts_and_a_missing_glyph_only_warns(tmp_path, recwarn):
    # DejaVu Sans has neither character. Another of matplotlib's fonts has the first, and the second is unassigned.
    for label, suffix in (("の", "png"), ("\u0378", "svg"), ("\u0378", "png")):
        assert not recwarn
        plot_panels([Panel(label, bounds={(0, 1)})], "", tmp_path / f"run.{suffix}")
    assert "missing from font" in str(recwarn.pop().message)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_invalid_arguments_raise_design_error(motor_run, tmp_path):
    for function, message in (
        (lambda: motor_run["sped"], "Did you mean 'speed'"),
        (lambda: motor_run.rms_error("current"), "has no reference"),
        (lambda: motor_run.rms_error("speed", start=10), "last step is at 9.99"),
        (lambda: motor_run.plot(tmp_path / "run.doc"), "png"),
        (lambda: compare([], tmp_path / "none.html"), "1 to 8 runs"),
    ):
        with pytest.raises(DesignError, match=message):
            function()
