import math

import numpy as np
import pytest
from matplotlib import colormaps
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime.fake_provider import FakeFez
from scipy import stats
from scipy.spatial.distance import pdist

from qiskit_smoothcert import SmoothedClassifier, plots
from qiskit_smoothcert._results.map_layout import positions


@pytest.fixture(scope="module")
def certificates():
    x, circuit = Parameter("x"), QuantumCircuit(3)
    circuit.sx(0)
    circuit.rz(x, 0)
    circuit.sx(0)
    circuit.cz([0, 1], [1, 2])
    sigma = [0.05, 0.1, 0.2, 0.4, 0.1, 0.1, 0.1]
    classifier = SmoothedClassifier(
        circuit, input_params=[x], noise_on="calibration", sigma=sigma, seed=0
    )
    return classifier.certify([0.0, 0.5, 1.5, 3.0], num_samples=500)


def test_the_map_colours_each_part_by_what_it_tolerates(certificates, ax):
    plots.device_map(certificates, index=0, ax=ax)
    radius, drawn = certificates.data.radius[0], {line.get_gid(): line for line in ax.lines}
    # A cz runs as two pulses, and a coupler's tolerance is for each.
    tolerated = {"qubit 0": 1 - np.exp(-0.05 * radius), "coupler (1, 2)": 0.2 * radius / 2}
    for part, tolerance in tolerated.items():
        expected = colormaps["viridis"](tolerance / (0.4 * radius / 2))
        np.testing.assert_allclose(drawn[part].get_color(), expected, atol=0.02)
    assert drawn["qubit 2"].get_color() == (0.8, 0.8, 0.8, 1)
    ends = np.array([drawn[f"qubit {qubit}"].get_xydata()[0] for qubit in (0, 2)])
    assert np.linalg.norm(ends[0] - ends[1]) == pytest.approx(2, abs=0.02)


def test_a_slice_gives_each_axis_the_unit_of_its_site(ax):
    (circuit := QuantumCircuit(2)).x(0)
    circuit.cz(0, 1)
    classifier = SmoothedClassifier(circuit, noise_on="calibration", sigma=0.05, seed=0)
    sites, result = ["amplitude:q0", "coupling:q0-q1"], classifier.certify(None, num_samples=100)
    plots.certified_slice(classifier, None, result, sites=sites, resolution=3, ax=ax)
    assert ax.get_xlabel() == "Error in amplitude:q0 (log factor)"
    assert ax.get_ylabel() == "Error in coupling:q0-q1 (rad)"


def test_weights_have_no_place_on_a_map(ax):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    with pytest.raises(ValueError, match='noise_on="calibration"'):
        plots.device_map(SmoothedClassifier(circuit, theta=[0]).certify(None), ax=ax)


def test_accuracy_against_tolerance_has_a_band(certificates, ax):
    y = [1, 1, 1, 1]
    plots.certified_accuracy(certificates, y, tolerance=True, band=True, ax=ax)
    sizes, shares = ax.lines[0].get_data()
    for size, share in dict(zip(sizes, shares, strict=True)).items():
        assert certificates.certified_accuracy(y, tolerance=size * (1 + 1e-9)) == share
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(
        stats.binomtest(round(4 * shares[0]), 4).proportion_ci().high
    )
    with pytest.raises(ValueError, match="in every call"):
        plots.certified_accuracy(certificates, y, ax=ax)
    with pytest.raises(ValueError, match="at most one"):
        plots.certified_accuracy(certificates, y, tolerance=0.02)


@pytest.mark.parametrize("shape", ["heron", "chain", "grid"])
def test_a_wide_map_keeps_qubits_apart_and_couplers_short(shape):
    pairs = [(qubit, qubit + 1) for qubit in range(155)]
    if shape == "heron":
        pairs = sorted({tuple(sorted(pair)) for pair in FakeFez().configuration().coupling_map})
    elif shape == "grid":
        pairs = sorted({tuple(sorted(pair)) for pair in CouplingMap.from_grid(12, 13)})
    points = positions(list(range(156)), pairs)
    assert pdist(points).min() > 0.9
    assert max(math.dist(points[a], points[b]) for a, b in pairs) < 1.4
    assert np.ptp(points, axis=0).max() < 18
