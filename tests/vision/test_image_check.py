"""An image that a working camera would not give reads as missing, and one like the training images never does."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.nn.image_network import convert_to_pixels
from loopwright.nn.image_statistics import compute_image_statistics
from loopwright.onnx_files import image_file
from loopwright.onnx_files.network_file import NetworkFormat
from loopwright_hil import open_target

SHAPE = (12, 20)
LAYERS = [lw.Pooling(SHAPE, "mean")]
# The mean and the standard deviation of the pixels.
FEATURELESS = {
    "black": (0, 0),
    "black with noise": (0, 0.03),
    "white": (1, 0),
    "white with noise": (1, 0.03),
    "blank": (0.4, 0),
    "covered": (0.4, 0.02),
}


def render_disc(random, column=None, noise_std=0.02, gain=1.0):
    rows, columns = np.indices(SHAPE)
    column = random.uniform(3, 16) if column is None else column
    disc = np.clip(3 - np.hypot(rows - 6, columns - column), 0, 1)
    return convert_to_pixels(gain * (0.3 + 0.5 * disc) + random.normal(0, noise_std, SHAPE))


def render_scenes(random, image_count):
    return np.array([render_disc(random, gain=random.uniform(0.8, 1.1)) for _ in range(image_count)])


def create_design(network, **options):
    model = lw.Model(states=["level"], inputs=["u"], dynamics=lambda v: [v.u])
    law = lw.Law(model, dt=0.1, step=lambda v, _: {"u": v.level})
    return lw.Design(law, camera=lw.Camera(network, **options))


def find_rejected(design, images):
    """Return the indices of the images for which the generated C gives NaN."""
    rejected_indices = []
    with open_target(design) as target:
        for index, image in enumerate(images):
            target.show(image)
            if np.isnan(target.step([np.nan]).seen[0]):
                rejected_indices.append(index)
    return rejected_indices


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    """Both networks come from files: one with the statistics of 20 images, and one of format version 1."""
    path = tmp_path_factory.mktemp("networks") / "network.onnx"
    statistics = compute_image_statistics(render_scenes(np.random.default_rng(0), 20)[..., None])
    lw.save_picture_network(lw.PictureNetwork(SHAPE, LAYERS, image_statistics=statistics), path)
    with_statistics = lw.load_picture_network(path, ["level"])
    graph, description = image_file.FORMAT.load_graph(path)
    del description["image_statistics"]
    NetworkFormat("picture network", 1).save_graph(path, graph, description)
    return {
        "trained": create_design(with_statistics),
        "version 1": create_design(lw.load_picture_network(path, ["level"])),
    }


@pytest.mark.parametrize("origin", ["trained", "version 1"])
def test_images_like_the_training_set_are_accepted(designs, origin):
    random = np.random.default_rng(1)
    images = [*render_scenes(random, 500), render_disc(random, noise_std=0)]
    assert find_rejected(designs[origin], images) == []


@pytest.mark.parametrize("origin", ["trained", "version 1"])
@pytest.mark.parametrize("fault", FEATURELESS)
def test_featureless_images_are_rejected_until_the_scene_returns(designs, origin, fault):
    random = np.random.default_rng(2)
    images = [render_disc(random), *random.normal(*FEATURELESS[fault], (20, *SHAPE)), render_disc(random)]
    assert find_rejected(designs[origin], images) == list(range(1, 21))


def test_statistics_also_reject_dim_overexposed_and_static_images(designs):
    random = np.random.default_rng(3)
    images = [render_disc(random, gain=0.3), render_disc(random, gain=2.4), random.random(SHAPE)]
    images.append(random.normal(0.35, 0.08, SHAPE))
    assert find_rejected(designs["trained"], images) == [0, 1, 2, 3]


@pytest.mark.parametrize(("noise_std", "expected"), [(0.02, [8, 9, 10]), (0, [])])
def test_exact_repeats_are_frozen_only_for_a_camera_with_noise(designs, noise_std, expected):
    random = np.random.default_rng(4)
    moving = [render_disc(random, column, noise_std) for column in range(4, 12)]
    images = [*moving, *[moving[-1]] * 3, render_disc(random, 12, noise_std)]
    assert find_rejected(designs["trained"], images) == expected


def test_check_can_be_turned_off():
    design = create_design(lw.PictureNetwork(SHAPE, LAYERS, ["level"]), check_images=False)
    assert find_rejected(design, np.zeros((2, *SHAPE))) == []


def test_invalid_image_stays_out_of_the_stack():
    layers = [lw.Pooling(SHAPE, "mean"), lw.Layer([[1, 0]], [0])]
    design = create_design(lw.PictureNetwork((*SHAPE, 2), layers, ["level"]), stacked=2)
    first, second = render_scenes(np.random.default_rng(5), 2)
    with open_target(design) as target:
        for image in (first, 0 * first, second):
            target.show(image)
            oldest_level = target.step([np.nan]).seen[0]
    assert oldest_level == pytest.approx(first.mean() / 255, rel=1e-5)
