import numpy as np
import onnxruntime
import pytest

import loopwright as lw
from loopwright.errors import ModelError
from loopwright.nn.layers.activations import ACTIVATIONS
from loopwright.onnx_files.network_file import NetworkFormat

FORMAT = NetworkFormat("test policy", 2)


def create_network(activations):
    random = np.random.default_rng(0)
    return lw.Network([lw.Layer(random.normal(size=(3, 3)).astype("f4"), [0.5, 0, -1], name) for name in activations])


def test_file_round_trips_and_runs_in_onnx_runtime(tmp_path):
    saved = create_network(ACTIVATIONS)
    point = np.array([[0.3, -1, 2]], dtype="f4")
    path = FORMAT.save_network(tmp_path / "net.onnx", saved, {"names": ["é", 1.5]})
    loaded, description = FORMAT.load_network(path)
    assert (loaded.digest, description) == (saved.digest, {"names": ["é", 1.5]})
    (result,) = onnxruntime.InferenceSession(path).run(None, {"input": point})
    np.testing.assert_allclose(result[0], saved(point[0]).full().ravel(), rtol=1e-5)


def test_load_network_reads_it_as_any_other_graph(tmp_path):
    saved = create_network(["tanh", "linear"])
    loaded = lw.load_network(FORMAT.save_network(tmp_path / "net.onnx", saved, {}))
    np.testing.assert_allclose(loaded([1, 2, 3]), saved([1, 2, 3]), rtol=1e-6)


def test_another_kind_or_version_is_rejected(tmp_path):
    path = FORMAT.save_network(tmp_path / "net.onnx", create_network(["linear"]), {})
    with pytest.raises(ModelError, match="'test policy', not 'other'"):
        NetworkFormat("other", 2).load_network(path)
    with pytest.raises(ModelError, match="format version 2"):
        NetworkFormat("test policy", 3).load_network(path)


def test_earlier_versions_are_migrated_in_order(tmp_path):
    path = FORMAT.save_network(tmp_path / "net.onnx", create_network(["linear"]), {"period": 2})
    migrations = {2: lambda stored: {"dt": stored["period"]}, 3: lambda stored: {"dt": stored["dt"] / 1000}}
    assert NetworkFormat("test policy", 4, migrations).load_network(path)[1] == {"dt": 0.002}


def test_input_offset_is_saved(tmp_path):
    saved = lw.Network(create_network(["tanh"]).layers, input_offset=[1, 2, 3])
    loaded, _ = FORMAT.load_network(FORMAT.save_network(tmp_path / "net.onnx", saved, {}))
    assert loaded.input_offset.tolist() == [1, 2, 3]


def test_no_corrupt_byte_changes_what_is_loaded(tmp_path):
    saved = create_network(["relu", "linear"])
    path = FORMAT.save_network(tmp_path / "net.onnx", saved, {"dt": 0.01})
    content = path.read_bytes()
    rejected_count = 0
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x81]) + content[index + 1 :])
        try:
            loaded, description = FORMAT.load_network(path)
        except ModelError:
            rejected_count += 1
        else:
            assert (loaded.digest, description) == (saved.digest, {"dt": 0.01})
    assert rejected_count > 0.9 * len(content)
