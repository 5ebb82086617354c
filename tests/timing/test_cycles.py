from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from benchmarks import mpc as bench
from benchmarks import nets
from benchmarks.problems import PROBLEMS
from loopwright.timing.cortex_m4 import estimate_cycles
from loopwright.timing.trace import trace_steps

LISTING = """
08000100 <kernel>:
 8000100:	b510      	push	{r4, lr}
 8000102:	ed2d 8b04 	vpush	{d8-d9}
 8000106:	ecb0 0a08 	vldmia	r0!, {s0-s7}
 800010a:	edd1 7a00 	vldr	s15, [r1]
 800010e:	ee27 7a80 	vmul.f32	s14, s15, s0
 8000112:	eea0 7aa0 	vfma.f32	s14, s1, s1
 8000116:	ee87 7a27 	vdiv.f32	s14, s14, s15
 800011a:	ed81 7a00 	vstr	s14, [r1]
 800011e:	6802      	ldr	r2, [r0, #0]
 8000120:	6843      	ldr	r3, [r0, #4]
 8000122:	681b      	ldr	r3, [r3, #0]
 8000124:	bf48      	it	mi
 8000126:	ee37 7a27 	vaddmi.f32	s14, s14, s15
 800012a:	d1f0      	bne.n	800010e <kernel+0xe>
 800012c:	3f800000 	.word	0x3f800000
"""


def test_instruction_cycles_match_arms_published_timings():
    actual = [(entry.cycles, entry.stall_cycles) for entry in estimate_cycles(LISTING)]
    expected = [(3, 0), (5, 0), (9, 0), (2, 0), (1, 0), (3, 0), (14, 1), (2, 1), (2, 0), (2, -1), (2, 0)]
    assert actual == [*expected, (1, 0), (1, 0), (1, 0)]


def create_short_problem(name, steps=25):
    return replace(PROBLEMS[name](), steps=steps)


def test_the_trace_has_every_instruction_that_the_chips_timer_counts():
    problem = create_short_problem("cart_pole")
    run, _, steps = trace_steps(bench.create_design(problem), bench.create_scenario(problem))
    traced = [sum(s.instructions for name, s in step.items() if not name.startswith("link ")) for step in steps]
    # Only the stopwatch's own instructions fall on different sides.
    assert np.abs(traced - run.ticks).max() < 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dc_motor", "cart_pole", "linear_quadrotor"])
def test_a_budget_bounds_the_worst_step(name):
    problem = create_short_problem(name, 40)
    design = bench.create_design(problem)
    scenario = bench.create_scenario(problem)
    budget = 3 * lw.generate(design).cycles.min_cycles
    unbounded, bounded = (lw.profile(design, scenario.replace(tunables=t)) for t in ({}, {"solver.budget": budget}))
    assert bounded.cycles.max() <= budget < unbounded.cycles.max()
    assert sum(cycles for part, cycles in unbounded.worst.items() if part != "link") == unbounded.cycles.max()


@pytest.mark.slow
def test_networks_on_the_chip_agree_with_onnx_runtime():
    assert nets.run()["max_error"] < 1e-5


def create_cart_pole_design(dt=0.05, **options):
    weights = {("position", "angle"): 100, "force": 0.05}
    controller = lw.MPC(lw.plants.cart_pole(), dt=dt, horizon=20, weights=weights, bounds={"force": (-40, 40)})
    return lw.Design(controller, **options)


def test_a_named_board_gives_a_budget_that_meets_the_deadline():
    design = create_cart_pole_design(dt=0.002, board="stm32f405")
    deadline = lw.check_deadline(design)
    profile = lw.profile(design, lw.Scenario(design.controller.model, duration=0.05, initial={"angle": 3}))
    assert deadline.keeps_time
    assert profile.cycles.max() <= deadline.max_cycles < deadline.period_cycles == 336_000
    assert not design.fused
    assert create_cart_pole_design(board="nucleo-h743zi2").fused


def test_a_design_that_misses_its_deadline_gets_advice():
    unbounded = lw.check_deadline(create_cart_pole_design(), "stm32f405")
    overloaded = lw.check_deadline(create_cart_pole_design(1e-4, board="stm32f405"))
    assert (unbounded.keeps_time, overloaded.keeps_time) == (False, False)
    assert "board='stm32f405'" in unbounded.message
    min_period = float(overloaded.message.partition("lengthen dt to ")[2].split()[0])
    assert lw.check_deadline(create_cart_pole_design(1.1 * min_period, board="stm32f405")).keeps_time
