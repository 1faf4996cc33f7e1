import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from scipy.stats import norm

from qiskit_smoothcert import SmoothedClassifier, plots
from tests.plots.drawn import artist, rendered_texts

x, a, b = Parameter("x"), Parameter("a"), Parameter("b")
QUICK = {"resolution": 7, "num_samples": 200}


def chain(**options):
    """One qubit that changes class where x + a + b passes pi / 2."""
    circuit = QuantumCircuit(1)
    for angle in (x, a, b):
        circuit.ry(angle, 0)
    options = {"theta": [0.5, 0.3], "sigma": [0.1, 0.2], "seed": 0} | options
    return SmoothedClassifier(circuit, input_params=[x], **options)


def region_at(ax, points):
    """For each point, the position among the drawn regions of the one that holds it."""
    regions = [c.get_paths()[0] for c in ax.collections if isinstance(c, ContourSet)]
    inside = np.array([region.contains_points(points) for region in regions])
    assert (inside.sum(axis=0) == 1).all()
    return inside.argmax(axis=0)


def assert_straight_boundary(ax, gap):
    """The class changes where the two errors sum to `gap`; the extent is 1."""
    points = np.random.default_rng(0).uniform(-0.95, 0.95, (400, 2))
    points = points[abs(points.sum(axis=1) - gap) > 0.15]
    np.testing.assert_array_equal(region_at(ax, points), points.sum(axis=1) > gap)
    line = artist(ax, "Bare").get_xydata()
    line = line[(abs(line) < 0.9).all(axis=1)]
    assert len(line) > 5
    np.testing.assert_allclose(line.sum(axis=1), gap, atol=0.06)


def test_the_ellipse_touches_the_known_boundary_of_the_chosen_input(ax):
    clf, X = chain(), [[2.0], [0.4]]
    gap = np.pi / 2 - 1.2
    drawn = plots.certified_slice(
        clf, X, clf.certify(X), index=1, sites=[b, "a"], extent=1, ax=ax, **QUICK
    )
    assert drawn is ax
    assert_straight_boundary(ax, gap)
    ellipse = artist(ax, "Certified")
    assert ellipse.width / ellipse.height == pytest.approx(2)
    assert 0.93 * gap < np.hypot(ellipse.width, ellipse.height) / 2 < gap
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Error in b (rad)", "Error in a (rad)")


def test_the_regions_are_the_smoothed_classifiers_and_the_line_the_bare_circuits(ax):
    circuit = QuantumCircuit(2)
    circuit.ry(a + x, 0)
    circuit.ry(b, 1)
    clf = SmoothedClassifier(
        circuit, input_params=[x], theta=[np.pi / 2] * 2, sigma=0.9, seed=0,
        interpret=lambda bits: int(bits == 3),
    )  # fmt: skip
    plots.certified_slice(clf, [0.0], clf.certify([0.0]), extent=1.4, resolution=13, ax=ax)
    # The bare circuit gives class 1 where (1 + sin u)(1 + sin v) > 2.
    line = artist(ax, "Bare").get_xydata()
    line = line[(abs(line) < 1.3).all(axis=1)]
    np.testing.assert_allclose(np.prod(1 + np.sin(line), axis=1), 2, atol=0.1)
    noise = 0.9 * norm.ppf((np.indices((60, 60)).reshape(2, -1).T + 0.5) / 60)
    points = np.random.default_rng(1).uniform(-0.2, 1.3, (600, 2))
    share = (np.prod(1 + np.sin(points[:, None] + noise), axis=2) > 2).mean(axis=1)
    clear, bare = abs(share - 0.5) > 0.05, np.prod(1 + np.sin(points), axis=1) > 2
    assert (bare != (share > 0.5))[clear].sum() > 5
    np.testing.assert_array_equal(region_at(ax, points[clear]), share[clear] > 0.5)


def test_an_abstention_has_no_ellipse(ax):
    clf, X = chain(), [np.pi / 2 - 0.8]
    plots.certified_slice(clf, X, clf.certify(X), extent=1, ax=ax, **QUICK)
    labels = ax.get_legend_handles_labels()[1]
    assert "Abstained" in labels
    assert not any(label.startswith("Certified") for label in labels)


@pytest.mark.parametrize("noise_on", ["angles", "pulses"])
def test_other_kinds_of_site(noise_on, ax):
    circuit = QuantumCircuit(1)
    circuit.rx(a, 0)
    circuit.rx(0.7, 0)
    clf = SmoothedClassifier(circuit, theta=[0.5], noise_on=noise_on, seed=0)
    X = [Statevector([1, 0])]
    plots.certified_slice(clf, X, clf.certify(X), extent=1, ax=ax, **QUICK)
    assert_straight_boundary(ax, np.pi / 2 - 1.2)


def test_votes_by_shots_keep_their_boundary(ax):
    clf = chain(shots=65)
    plots.certified_slice(clf, [0.4], clf.certify([0.4]), extent=1, ax=ax, **QUICK)
    assert_straight_boundary(ax, np.pi / 2 - 1.2)


@pytest.mark.parametrize(
    "X", [np.array([0.0, 0.4]), pd.DataFrame({"x": [0.0, 0.4]}), pd.Series([0.0, 0.4], [7, 3])]
)
def test_features_in_any_form(X, ax):
    clf = chain()
    plots.certified_slice(clf, X, clf.certify(X), index=1, extent=1, ax=ax, **QUICK)
    assert_straight_boundary(ax, np.pi / 2 - 1.2)


@pytest.mark.parametrize("X", [None, QuantumCircuit(1), np.array([1.0, 0.0])])
def test_states_in_any_form(X, ax):
    circuit = QuantumCircuit(1)
    circuit.ry(a + b, 0)
    clf = SmoothedClassifier(circuit, theta=[0.5, 0.7], seed=0)
    plots.certified_slice(clf, X, clf.certify(X), extent=1, ax=ax, resolution=6, num_samples=100)
    assert_straight_boundary(ax, np.pi / 2 - 1.2)


def test_by_default_it_shows_sites_that_matter_and_widens_to_a_boundary(ax):
    circuit = QuantumCircuit(1)
    circuit.ry(x + Parameter("$u$") + Parameter("_v") + Parameter("w"), 0)
    circuit.rz(Parameter("z"), 0)
    clf = SmoothedClassifier(
        circuit, input_params=[x], theta=[0] * 4, sigma=[0.02, 0.03, 0, 0.01], seed=0
    )
    clf.classes = ["_low", "$5 to $9"]
    plots.certified_slice(clf, [0.5], clf.certify([0.5]), ax=ax, **QUICK)
    assert {
        "Error in $u$ (rad)",
        "Error in _v (rad)",
        "Smoothed classifier: _low",
        "Smoothed classifier: $5 to $9",
    } <= rendered_texts(ax)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"theta": [0.5, 0.31]}, "theta"),
        ({"sigma": 0.1}, "sigma"),
        ({"shots": 8}, "shots"),
        ({"noise_on": "angles", "sigma": 0.1}, "noise sites"),
    ],
)
def test_certificates_of_another_model_are_refused(change, named, ax):
    other = chain(**change).certify([0.4], num_samples=100)
    with pytest.raises(ValueError, match=f"differ in their .*{named}"):
        plots.certified_slice(chain(), [0.4], other, ax=ax)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([0.0], {}, "with 1 inputs, is not the X"),
        ([2.0, 0.0], {}, "is not the X"),
        # The same label, but so near the boundary that the other input's ellipse would cross it.
        ([0.7, 2.0], {}, "is not the X"),
        ([0.0, 2.0], {"index": 2}, "at most 1"),
        ([0.0, 2.0], {"sites": ["a", "a"]}, "two different"),
        ([0.0, 2.0], {"sites": "ab"}, "two different"),
        ([0.0, 2.0], {"extent": 0}, "positive"),
    ],
)
def test_bad_arguments_are_refused_before_drawing(X, options, message, ax):
    clf = chain()
    with pytest.raises(ValueError, match=message):
        plots.certified_slice(clf, X, clf.certify([0.0, 2.0], num_samples=100), ax=ax, **options)
    assert not ax.has_data()


def test_other_states_and_swapped_arguments_are_refused(ax):
    circuit = QuantumCircuit(1)
    circuit.ry(a + b, 0)
    clf, X = SmoothedClassifier(circuit, theta=[0, 0], seed=0), [[1, 0], [0.8, 0.6]]
    certificates = clf.certify(X, num_samples=100)
    with pytest.raises(ValueError, match="is not the X"):
        plots.certified_slice(clf, X[::-1], certificates, ax=ax, **QUICK)
    with pytest.raises(TypeError, match=r"certified_slice\(clf, X, certificates\)"):
        plots.certified_slice(X, clf, certificates, ax=ax)


def test_one_input_certified_for_several_theta(ax):
    clf = chain()
    (certificates,) = clf.run([([0.4], [[0, 0], clf.theta])], num_samples=500).result()
    with pytest.raises(ValueError, match="differ in their theta"):
        plots.certified_slice(clf, [0.4], certificates, ax=ax)
    plots.certified_slice(clf, [0.4], certificates, index=1, extent=1, ax=ax, **QUICK)
    assert_straight_boundary(ax, np.pi / 2 - 1.2)


def test_the_default_view_resolves_a_far_more_sensitive_site(ax):
    circuit = QuantumCircuit(1)
    circuit.ry(30 * a + b, 0)
    clf = SmoothedClassifier(circuit, theta=[0, 0], sigma=[0.01, 0.4], seed=0)
    plots.certified_slice(clf, None, clf.certify(None), num_samples=100, ax=ax)
    points = np.random.default_rng(0).uniform(-0.95, 0.95, (400, 2))
    points *= [ax.get_xlim()[1], ax.get_ylim()[1]]
    lead = np.cos(points @ [30, 1])
    clear = abs(lead) > 0.3
    np.testing.assert_array_equal(region_at(ax, points[clear]), lead[clear] < 0)


def test_two_unsmoothed_sites_claim_nothing(ax):
    clf = chain(sigma=0)
    plots.certified_slice(clf, [0.4], clf.certify([0.4], num_samples=100), ax=ax, **QUICK)
    labels = ax.get_legend_handles_labels()[1]
    assert "Sigma 0: not covered" in labels
    assert not any(label.startswith("Certified") for label in labels)


def test_many_classes_are_named_in_their_regions(ax):
    circuit, speeds = QuantumCircuit(4), np.array([[1, 0], [2, 0], [0, 1], [0, 2]])
    for qubit, (along_a, along_b) in enumerate(speeds.tolist()):
        circuit.ry(along_a * a + along_b * b, qubit)
    clf = SmoothedClassifier(circuit, theta=[0, 0], sigma=0.01, seed=0)
    clf.classes = [f"${k}$" for k in range(16)]
    plots.certified_slice(clf, None, clf.certify(None), extent=3.1, num_samples=30, ax=ax)
    assert set(clf.classes) <= rendered_texts(ax)
    for text in ax.texts:
        bits = np.cos(speeds @ text.get_position()) < 0
        assert text.get_text().strip("\\$") == str(bits @ [1, 2, 4, 8])


def test_a_legend_of_long_labels_stays_in_the_figure():
    clf, figure = chain(), Figure(figsize=(5.4, 5.4), layout="constrained")
    clf.classes = ["the symmetry-protected topological phase", "any of the three other phases"]
    ax = plots.certified_slice(clf, [0.4], clf.certify([0.4]), ax=figure.add_subplot(), **QUICK)
    figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1


def test_the_averaging_rule_is_another_classifier(ax):
    with pytest.raises(ValueError, match="rule='mean'"):
        plots.certified_slice(chain(), [0.0], chain().certify([0.0], rule="mean"), ax=ax)


def test_a_sampler_is_never_run(ax):
    jobs = []

    class Metered(StatevectorSampler):
        def run(self, pubs, *, shots=None):
            jobs.append(pubs)
            return super().run(pubs, shots=shots)

    paid = chain(sampler=Metered(), shots=9)
    certificates = paid.certify([0.4], num_samples=20)
    assert jobs
    jobs.clear()
    with pytest.raises(ValueError, match="never run on a device"):
        plots.certified_slice(paid, [0.4], certificates, ax=ax)
    plots.certified_slice(paid, [0.4], chain(shots=9).certify([0.4]), ax=ax, **QUICK)
    assert ax.has_data()
    assert not jobs
