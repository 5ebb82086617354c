"""Runs the generated out-of-tree controller on the PC, tick by tick, in a mock of the Crazyflie's firmware."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

import loopwright as lw
from loopwright.exports.crazyflie.generation import generate_crazyflie

MODE_DISABLE, MODE_ABS, MODE_VELOCITY = range(3)
# As in the mock's header, in N and m.
HOVER_THRUST = 0.033 * 9.81 / 4
MIN_THRUST = 0.0128
MAX_THRUST = 0.12
_ARM = 0.046 / np.sqrt(2)
_TORQUE_PER_THRUST = 0.007
# The signs of powerDistributionForceTorque: a row per motor, and columns for thrust, roll, pitch and yaw.
_MIXER = np.array([[1, -1, -1, -1], [1, -1, 1, 1], [1, 1, 1, -1], [1, 1, -1, 1]]) / 4
_MOCK_HEADER = Path(__file__).with_name("crazyflie_firmware_mock.h")
_TEST_HOOKS = "void run_solver_task(void) { run_solver(NULL); }\n"


def _define_struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Vector = _define_struct(**dict.fromkeys(["x", "y", "z", "w", "yaw"], ctypes.c_float))
State = _define_struct(**dict.fromkeys(["position", "velocity", "attitude", "attitudeQuaternion"], Vector))
Sensors = _define_struct(acc=Vector, gyro=Vector)
Modes = _define_struct(**dict.fromkeys(["x", "y", "z", "roll", "pitch", "yaw", "quat"], ctypes.c_int))
Setpoint = _define_struct(
    **dict.fromkeys(["position", "velocity", "acceleration", "attitude", "attitudeRate", "attitudeQuaternion"], Vector),
    thrust=ctypes.c_float,
    mode=Modes,
)
Control = _define_struct(
    **dict.fromkeys(["thrust", "thrustSi", "torqueX", "torqueY", "torqueZ"], ctypes.c_float), controlMode=ctypes.c_int
)


def compile_app(design, output_directory, **options):
    """Compiles what the Kbuild file lists into a shared library, and returns its path."""
    bundle = generate_crazyflie(design, **options)
    bundle.write(output_directory)
    for header in ("task", "app", "controller", "controller_pid", "platform_defaults", "static_mem"):
        (output_directory / f"{header}.h").touch()
    (output_directory / "FreeRTOS.h").write_text(_MOCK_HEADER.read_text())
    with (output_directory / f"{design.name}_crazyflie.c").open("a") as source:
        source.write(_TEST_HOOKS)
    sources = [f"{name}.c" for name in re.findall(r"obj-y \+= (\S+)\.o", bundle.files["Kbuild"])]
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wdouble-promotion", "-I."]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", "app.so"], cwd=output_directory, check=True)
    return output_directory / "app.so"


def make_position_setpoint(x=0.0, y=0.0, z=1.0, yaw_degrees=0.0):
    mode = Modes(x=MODE_ABS, y=MODE_ABS, z=MODE_ABS, yaw=MODE_ABS)
    return Setpoint(position=Vector(x, y, z), attitude=Vector(yaw=yaw_degrees), mode=mode)


class App:
    """Starts in a hover at 1 m, shortly before the tick counter wraps."""

    def __init__(self, library_path):
        self._library = ctypes.CDLL(str(library_path))
        self._library.controllerOutOfTreeInit()
        self.tick = 2**32 - 50
        self.setpoint = make_position_setpoint()
        self.state = State(position=Vector(z=1), attitudeQuaternion=Vector(w=1))
        self.sensors = Sensors(acc=Vector(z=1))
        self.control = Control()

    def get_global(self, name, kind):
        return kind.in_dll(self._library, name)

    def set_heading(self, degrees):
        self.state.attitude.yaw = degrees
        self.state.attitudeQuaternion = Vector(z=np.sin(np.radians(degrees) / 2), w=np.cos(np.radians(degrees) / 2))

    def run_ticks(self, tick_count, solver_runs=True, idle_runs=True):
        arguments = [ctypes.byref(part) for part in (self.control, self.setpoint, self.sensors, self.state)]
        for _ in range(tick_count):
            self.get_global("idle_time_us", ctypes.c_uint32).value += idle_runs
            self._library.controllerOutOfTree(*arguments, ctypes.c_uint32(self.tick))
            self.tick += 1
            if solver_runs:
                self._library.run_solver_task()

    @property
    def is_design_flying(self):
        return self.control.controlMode == 1

    @property
    def pid_setpoint(self):
        return self.get_global("pid_setpoint", Setpoint)

    @property
    def motor_thrusts(self):
        """In N, after the firmware's power distribution and its cut-off."""
        control = self.control
        torques = [control.torqueX / _ARM, control.torqueY / _ARM, control.torqueZ / _TORQUE_PER_THRUST]
        legacy = np.full(4, control.thrust / 65535 * MAX_THRUST)
        thrusts = _MIXER @ [control.thrustSi, *torques] if self.is_design_flying else legacy
        return np.where(thrusts < MIN_THRUST, 0, np.minimum(thrusts, MAX_THRUST))

    def simulate_flight(self, get_setpoint, duration_seconds, latency_ms):
        """Closes the loop over a vehicle with 72 ms of rotor lag. Returns the position's distance from the setpoint."""
        plant = lw.plants.quadrotor(rotor_lag=0.072)
        advance = plant.step(0.002)
        state = plant.operating_point[0]
        state[2] = 1
        distances = []
        for time_ms in range(0, round(1000 * duration_seconds), 2):
            w, x, y, z = state[3:7]
            yaw = np.degrees(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
            self.state = State(Vector(*state[:3]), Vector(*state[7:10]), Vector(yaw=yaw), Vector(x, y, z, w))
            self.sensors = Sensors(Vector(z=state[13:].mean()), Vector(*np.degrees(state[10:13])))
            self.setpoint = get_setpoint(time_ms / 1000)
            self.run_ticks(2, solver_runs=time_ms % 20 == latency_ms)
            state = advance(state, self.motor_thrusts / HOVER_THRUST, []).full().ravel()
            target = self.setpoint.position
            distances.append(np.linalg.norm(state[:3] - [target.x, target.y, target.z]))
        return np.array(distances)
