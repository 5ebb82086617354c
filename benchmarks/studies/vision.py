"""Landing pads from a downward camera, and handwritten digits. No image or flight that is scored was trained on."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import loopwright as lw
from loopwright.progress import print_status
from loopwright.results.plots.drawing import open_figure
from loopwright.signals import get_names
from loopwright.timing.trace import CORE_HZ, trace_steps
from loopwright.vision import pads

CHIP = "stm32f405"
NETWORK_PATH = Path("runs/pads.onnx")
PLOT_PATH = Path("runs/landings.png")
TEST_IMAGE_COUNT = 10_000
TEST_SEED = 2027
FLIGHT_SEEDS = range(1000, 1100)
HIL_FLIGHT_COUNT = 5
# The plant has no ground, so a flight is scored where its legs first touch.
LEG_HEIGHT = 0.03  # m
MAX_POSITION_ERROR = 0.05  # m
MAX_SINK_SPEED = 0.5  # m/s


def run(data: Path | None) -> dict[str, Any]:
    print_status("Training on pads")
    network = pads.train()
    lw.save_picture_network(network, NETWORK_PATH)
    metrics = evaluate_pads(network) | evaluate_landings(network) | measure_cost(network) | evaluate_digits()
    return metrics | {"network": NETWORK_PATH, "picture": PLOT_PATH}


def evaluate_pads(network: lw.PictureNetwork, count: int = TEST_IMAGE_COUNT) -> dict[str, Any]:
    images, expected = pads.sample_pictures(count, TEST_SEED)
    actual = network(images)
    class_names = np.array([*pads.LETTERS, "none"])
    predictions = class_names[np.argmax([actual[f"pad_{class_name}"] for class_name in class_names], axis=0)]
    offset = (
        np.hypot(actual["ahead"] - expected["ahead"], actual["left"] - expected["left"])
        * pads.IMAGE_SIZE
        / (2 * pads.TAN_HALF_FOV)
    )
    heading_error = np.angle(
        (actual["heading_cos"] + 1j * actual["heading_sin"]) * np.exp(-1j * expected["heading"]), deg=True
    )
    return {
        "pad_accuracy": float(np.mean(predictions == expected["pad"])),
        "offset_error_pixels": _compute_percentiles(offset),
        "heading_error_degrees": _compute_percentiles(np.abs(heading_error)),
    }


def evaluate_touchdown(run: lw.Run, pad: pads.Pad) -> dict[str, float]:
    """A flight that never touches down is scored at its end, and has not `landed`."""
    step = next(iter(np.flatnonzero(run["z"] <= LEG_HEIGHT)), len(run) - 1)
    position_error = np.hypot(run["x"][step] - pad.x, run["y"][step] - pad.y)
    sink_speed = -run["vz"][step]
    yaw = Rotation.from_quat([run[name][step] for name in ("qx", "qy", "qz", "qw")]).as_euler("ZYX")[0]
    return {
        "landed": run["z"][step] <= LEG_HEIGHT
        and position_error <= MAX_POSITION_ERROR
        and sink_speed <= MAX_SINK_SPEED,
        "miss_metres": position_error,
        "turn_degrees": abs(np.angle(np.exp(1j * (yaw - pad.heading)), deg=True)),
        "sink_speed": sink_speed,
        "seconds": run.time[step],
    }


def evaluate_landings(
    network: lw.PictureNetwork, seeds: range = FLIGHT_SEEDS, hil_count: int = HIL_FLIGHT_COUNT
) -> dict[str, Any]:
    from loopwright.examples.quadrotor_landing import create_design, create_scenario

    print_status(f"Landing {len(seeds)} times, {hil_count} of them on the emulated chip")
    design = create_design(network)
    flights = [create_scenario(seed) for seed in seeds]
    runs = [lw.simulate(design, case, on=CHIP if i < hil_count else "sil") for i, (case, _) in enumerate(flights)]
    goals = [pad for _, pad in flights]
    table = pd.DataFrame(map(evaluate_touchdown, runs, goals))
    plot_landings(runs, goals)
    sil_runs = [lw.simulate(design, case) for case, _ in flights[:hil_count]]
    run_pairs = zip(runs, sil_runs, strict=False)
    return {
        "landing_success": float(table["landed"].mean()),
        "landings": {name: _compute_percentiles(table[name]) for name in table.columns[1:]},
        "hil_flights": hil_count,
        "hil_landed": int(table["landed"][:hil_count].sum()),
        "hil_equals_sil": all(np.array_equal(hil["thrust1"], sil["thrust1"]) for hil, sil in run_pairs),
    }


def plot_landings(runs: list[lw.Run], goals: list[pads.Pad]) -> None:
    with open_figure((10, 4), PLOT_PATH) as figure:
        side, top = figure.subplots(1, 2, width_ratios=(2, 1))
        for run, pad in zip(runs, goals, strict=True):
            flying = np.minimum.accumulate(run["z"]) > LEG_HEIGHT
            x = run["x"][flying] - pad.x
            y = run["y"][flying] - pad.y
            z = run["z"][flying]
            side.plot(x, z, color="C0", alpha=0.3, linewidth=0.8)
            top.plot(100 * x[-1], 100 * y[-1], ".", color="C0")
        rim = 100 * MAX_POSITION_ERROR * np.exp(1j * np.linspace(0, 2 * np.pi))
        top.plot(rim.real, rim.imag, color="grey")
        side.set(title="Flights", xlabel="x from the right pad [m]", ylabel="height [m]")
        top.set(title="Touchdowns", xlabel="x [cm]", ylabel="y [cm]", aspect="equal")


def create_camera_test(network: lw.PictureNetwork, images: np.ndarray, **options: Any) -> tuple[lw.Design, lw.Scenario]:
    """Return a design that only measures the network's outputs, and receives one of `images` in each step."""
    counter = lw.Model(states=["number"], inputs=["total"], dynamics=lambda v: [v.number + 1], dt=1)
    camera = lw.Camera(network)
    law = lw.Law(camera.added_to(counter), step=lambda v, _: [sum(v[name] for name in get_names(network.outputs))])
    scenario = lw.Scenario(counter, duration=len(images), picture=lambda v, _: images[int(v.number)])
    return lw.Design(law, camera=camera, **options), scenario


def measure_cost(network: lw.PictureNetwork) -> dict[str, Any]:
    """The convolutions' cost includes their padding. The top-level key is for separate multiplies and adds."""
    from loopwright.examples.quadrotor_landing import create_design, create_scenario

    layers = zip(network.layers, network.multiply_adds, strict=True)
    multiply_add_count = sum(count for layer, count in layers if isinstance(layer, lw.Convolution))
    design = create_design(network)
    metrics = {}
    for variant, fused in (("separate", False), ("fused", True)):
        variant_design = lw.Design(design.controller, camera=design.camera, fused=fused, name=design.name)
        run, image, (step,) = trace_steps(variant_design, create_scenario(0)[0].replace(duration=design.dt))
        convolution_instructions = sum(
            s.instructions for name, s in step.items() if "nn_convolution" in name or "nn_padding" in name
        )
        cycles = sum(cost.cycles for name, cost in step.items() if not name.startswith("link "))
        metrics[variant] = {
            "instructions_per_mac": convolution_instructions / multiply_add_count,
            "step_instructions": int(run.ticks.max()),
            "step_milliseconds": 1e3 * cycles / CORE_HZ,
            "ram_bytes": image.ram_bytes,
            "flash_bytes": image.flash_bytes,
        }
    return {
        "conv_instructions_per_mac": metrics["separate"]["instructions_per_mac"],
        "multiply_adds": sum(network.multiply_adds),
        "keeps_time": lw.check_deadline(design).keeps_time,
        **metrics,
    }


def evaluate_digits(steps: int | None = None, test_count: int | None = None) -> dict[str, Any]:
    """Trained as a user would: from a directory of PNG files and a CSV file."""
    print_status("Training on digits")
    digits = load_digits()
    pixels = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    training_images, test_images, labels, expected = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    test_images = test_images[:test_count]
    expected = expected[:test_count]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        files = [f"{number}.png" for number in range(len(training_images))]
        for file, image in zip(files, training_images, strict=True):
            Image.fromarray(image).save(directory / file)
        pd.DataFrame({"file": files, "digit": labels}).to_csv(directory / "labels.csv", index=False)
        network = lw.fit_pictures(directory, directory / "labels.csv", classes="digit", steps=steps)
        session = onnxruntime.InferenceSession(lw.save_picture_network(network, directory / "digits.onnx"))
    feeds = [{"picture": np.float32(image[None, None] / 255)} for image in test_images]
    expected_probabilities = np.vstack([session.run(None, feed)[0] for feed in feeds])
    run = lw.simulate(*create_camera_test(network, test_images, board=CHIP), on=CHIP)
    actual = np.column_stack([run.measurements[f"digit_{digit}"] for digit in range(10)])
    return {
        "digits_accuracy": float(np.mean(actual.argmax(axis=1) == expected)),
        "digits_held_out": len(expected),
        "digits_onnx_runtime_difference": float(np.abs(actual - expected_probabilities).max()),
        "digits_instructions": int(run.ticks.max()),
        "target": run.target,
    }


def _compute_percentiles(errors: Any) -> dict[str, float]:
    return dict(zip(("median", "95%", "most"), np.nanpercentile(errors, [50, 95, 100]).tolist(), strict=True))
