"""A generated design whose controller is replaced by C that exposes the application's calls.

Its inputs are: the steps taken, the present reference, the parameter, and whatever `step` puts in inputs[3].
Its estimate is the measurements.
"""

import re
from functools import cache
from types import SimpleNamespace

import loopwright as lw
from loopwright.files import write_file_atomically
from loopwright.signals import Signal

PREVIEW = 3
FAULT_OUTPUT = {"steps": -1, "reference": -2, "parameter": -3, "extra": -4}
STATE = """#include "probe_sizes.h"
typedef struct {
    struct { uint32_t iterations; } law;
    float steps, parameter, reference[PROBE_PREVIEW + 1], estimate[PROBE_ESTIMATES];
} probe_control_t;"""
SOURCE = """
#include <math.h>
#include <stdlib.h>
#include "probe_control.h"
%(definitions)s
void probe_control_init(probe_control_t *design) { *design = (probe_control_t){0}; }
void probe_control_restart(probe_control_t *design, const float *inputs) { design->steps = 0; }
bool probe_control_set_reference(probe_control_t *design, uint32_t ahead, const float *values)
{
    if (ahead > PROBE_PREVIEW || !isfinite(values[0])) return false;
    for (uint32_t i = ahead; i <= PROBE_PREVIEW; i++) design->reference[i] = values[0];
    return true;
}
bool probe_control_set_parameters(probe_control_t *design, const float *values)
{
    design->parameter = values[0];
    return true;
}
bool probe_control_set_tunable(probe_control_t *design, uint32_t index, float value) { return false; }
float probe_control_get_tunable(const probe_control_t *design, uint32_t index) { return 0.0f; }
const float *probe_control_get_estimate(const probe_control_t *design) { return design->estimate; }
void probe_control_note_applied(probe_control_t *design, const float *inputs) {}
void probe_control_run_estimator(probe_control_t *design, const float *measurements) {}
void probe_control_skip_step(probe_control_t *design) {}
probe_status_t probe_control_run_step(probe_control_t *design, const float *measurements, float *inputs, uint32_t tick)
{
    inputs[0] = design->steps += 1.0f;
    inputs[1] = design->reference[0];
    inputs[2] = design->parameter;
    inputs[3] = 0.0f;
    design->law.iterations = 2u * (uint32_t)design->steps;
    for (int i = 0; i < PROBE_PREVIEW; i++) design->reference[i] = design->reference[i + 1];
    for (int i = 0; i < PROBE_ESTIMATES; i++) design->estimate[i] = measurements[i];
    %(step)s
    return isfinite(measurements[0]) ? 0 : 2;
}
"""


@cache
def generate_template():
    model = lw.Model(
        states=["speed"],
        inputs=list(FAULT_OUTPUT),
        parameters={"load": 0},
        nominal=FAULT_OUTPUT,
        dynamics=lambda v: [v.load],
    )
    law = lw.Law(model, dt=0.01, step=lambda v, _: [v.speed] * 4, references=["speed"], horizon=PREVIEW)
    return lw.generate(lw.Design(law, name="probe")).files


class Probe:
    """Stands in for a generated bundle. `step` is C added to each step, and `definitions` its declarations."""

    name = "probe"

    def __init__(self, step="", definitions="", *, measurements=2, hash=0x0123456789ABCDEF, backend="native"):
        self.hash = hash
        self.files = dict(generate_template())
        self.files["probe_control.c"] = SOURCE % {"step": step, "definitions": definitions}
        self.files["probe_law.c"] = "typedef int unused_t;\n"
        self.files["CMakeLists.txt"] += "target_compile_options(${LW_LIBRARY} PRIVATE -w)\n"
        self.replace_text("probe_control.h", r'#include "probe_law.h".*} probe_control_t;', STATE)
        self.replace_text("probe_controller.h", r"UINT64_C\(0x\w+\)", f"{hash}ull")
        self.replace_text("probe_sizes.h", r"(_MEASUREMENTS|_ESTIMATES|_SENSORS) \d+", rf"\1 {measurements}")
        sensors = tuple(Signal(f"sensor{index}") for index in range(measurements))
        supervision = SimpleNamespace(fault_output=tuple(FAULT_OUTPUT.values()), link_timeout=0.5)
        self.design = SimpleNamespace(
            name=self.name,
            controller=SimpleNamespace(backend=backend),
            preview=PREVIEW,
            measurements=sensors,
            estimates=sensors,
            inputs=tuple(map(Signal, FAULT_OUTPUT)),
            references=(Signal("speed"),),
            parameters=(Signal("load"),),
            tunables=(),
            dt=0.01,
            sensed=sensors,
            supervisor=None,
            camera=None,
            board=None,
            seen=(),
            odometers=(),
            wrapped_angles=(),
            lowered=SimpleNamespace(supervision=supervision),
            check_for_hardware=lambda standalone=False: None,
        )

    def replace_text(self, name, pattern, replacement):
        self.files[name], count = re.subn(pattern, replacement, self.files[name], flags=re.DOTALL)
        assert count

    def write(self, directory):
        for path, text in self.files.items():
            write_file_atomically(directory / path, text)
