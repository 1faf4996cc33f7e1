import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.primitives import PubResult
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from tests.classifiers import assert_same, at_radius, rotation, threshold


def chain(theta, sigma, **options):
    """ry(a) ry(b) rz(c): only a + b matters, and c is inert."""
    circuit, (a, b, c) = QuantumCircuit(1), ParameterVector("w", 3)
    circuit.ry(a, 0)
    circuit.ry(b, 0)
    circuit.rz(c, 0)
    return SmoothedClassifier(circuit, theta=theta, sigma=sigma, seed=0, **options)


@pytest.fixture(scope="module")
def result():
    return chain([1, 1, 0], [0.1, 0.2, 0.7]).certify(None)


def test_metadata_defines_the_claim(result):
    assert isinstance(result, PubResult)
    metadata = result.metadata
    assert (metadata["alpha"], metadata["method"]) == (0.001, "clopper-pearson")
    assert (metadata["shots"], metadata["seed"], metadata["job_ids"]) == (None, 0, [])
    assert metadata["sites"] == ["w[0]", "w[1]", "w[2]"]
    assert metadata["inert_sites"] == ["w[2]"]
    assert metadata["theta"].tolist() == [1, 1, 0]
    assert metadata["fingerprint"] == chain(None, 1).fingerprint
    same, again, other = (threshold().certify([x], num_samples=20).metadata for x in (1, 1.0, 2))
    assert same["input_fingerprint"] == again["input_fingerprint"] != other["input_fingerprint"]
    assert "qiskit" in metadata["versions"]


def test_contains_is_the_open_ellipsoid(result):
    axes = result.data.semi_axes[0]
    assert result.contains([0, -0.999 * axes[1], 0]).tolist() == [True]
    assert result.contains({"w[1]": 1.001 * axes[1]}).tolist() == [False]
    # The third site is idle, so the edge is at the root of 1/2.
    assert result.contains(np.array([0.70 * axes, 0.71 * axes])[:, None]).tolist() == [
        [True],
        [False],
    ]
    with pytest.raises(ValueError, match="2 entries but the circuit has 3 noise sites"):
        result.contains([0, 0])


def test_an_unsmoothed_site_and_an_abstention_cover_nothing():
    result = chain([1, 1, 0], [0.1, 0, 0.1]).certify(None)
    assert result.contains([0.01, 0, 0])[0]
    assert not result.contains([0, 1e-9, 0])[0]
    assert result.largest_error()[0] == 0
    assert result.metadata["uncovered_gates"] == ["ry#1:q0"]
    assert not rotation(np.pi / 2).certify(None).contains(0)[0]
    with pytest.raises(ValueError, match=r"w\[1\] has sigma 0"):
        result.covers_over_rotation(0.01)


def test_the_largest_uniform_error_is_safe_and_is_the_edge_of_the_verdict(result):
    (largest,) = result.largest_error()
    assert 0.15 < largest < (2 - np.pi / 2) / 2
    assert result.covers_error(0.999 * largest)
    assert not result.covers_error(1.001 * largest)
    assert "covered for 1 of 1 inputs" in str(result.covers_error(0.01))


def test_over_rotation_is_covered_up_to_where_the_class_really_flips():
    result = rotation(1.4).certify(None, num_samples=100_000)
    flips_at = np.pi / 2 / 1.4 - 1
    assert result.covers_over_rotation(0.85 * flips_at)
    assert not result.covers_over_rotation(flips_at)


def test_over_rotation_needs_angles_proportional_to_the_sites():
    with pytest.raises(ValueError, match=r'not known to be proportional.*noise_on="angles"'):
        threshold().certify([[1.4]]).covers_over_rotation(0.01)
    by_angle = threshold(noise_on="angles").certify([[1.4], [1.4 + 40 * np.pi]])
    assert np.asarray(by_angle.covers_over_rotation(0.01)).tolist() == [True, False]


def test_a_verdict_names_the_gates_that_are_not_sites():
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.ry(Parameter("t"), 0)
    verdict = (
        SmoothedClassifier(circuit, theta=[0.1], seed=0).certify(None).covers_over_rotation(0.01)
    )
    assert verdict.uncovered_gates == ("x#0:q0",)
    assert "assumed exact: 1 x" in str(verdict)


def test_gaussian_coverage_matches_a_simulation(result):
    tau = 0.8 * result.metadata["sigma"]
    errors = tau * np.random.default_rng(0).standard_normal((20_000, 1, 3))
    assert result.gaussian_coverage(tau)[0] == pytest.approx(
        result.contains(errors).mean(), abs=0.01
    )


def test_sensitive_sites_leave_out_the_inert_one(result):
    assert result.sensitive_sites() == dict(
        zip(["w[0]", "w[1]"], result.data.semi_axes[0], strict=False)
    )


def test_metrics_are_those_of_the_ellipse_without_the_inert_site(result):
    (radius,), metrics = result.data.radius, result.metrics([1])
    assert metrics.volume_root == pytest.approx(np.sqrt(np.pi * 0.1 * 0.2) * radius)
    assert metrics.semi_axis_mean == pytest.approx(0.15 * radius)
    assert metrics.semi_axis_std == pytest.approx(0.05 * radius)
    assert metrics.smallest_semi_axis == pytest.approx(0.1 * radius)
    literal = result.metrics([1], include_inert=True).volume_root
    assert literal == pytest.approx(np.cbrt(4 / 3 * np.pi * 0.014) * radius)


def test_wrong_and_abstained_inputs_count_as_zero():
    result = threshold().certify(at_radius(0.3, 2, 0))
    y, radius = [1, 0, result.data.label[2]], result.data.radius[0]
    assert result.metrics(y).mean_radius == pytest.approx(radius / 3)
    assert result.metrics(y).accuracy == pytest.approx(2 / 3)
    assert result.certified_accuracy(y) == result.certified_accuracy(y, radius) == 1 / 3
    assert result.certified_accuracy(y, 0.31) == 0
    with pytest.raises(ValueError, match="'oak', which is not among the classes"):
        result.certified_accuracy(["oak"] * 3)


def test_population_accuracy_is_the_corrected_binomial_bound():
    result = threshold().certify(at_radius(*[3] * 40), num_samples=100, alpha=0.01)
    expected = (stats.beta.ppf(0.05, 30, 11) - 0.01) / 0.99
    assert result.population_accuracy([1] * 30 + [0] * 10) == pytest.approx(expected)


def test_labels_stay_text_in_tables():
    classifier = threshold()
    classifier.classes = ["<b>$1</b>", "two\nlines\x1b[0m"]
    result = classifier.certify(at_radius(-2, 2), num_samples=100)
    assert "&lt;b&gt;$1" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert len(str(result).splitlines()) == 5
    assert "\x1b" not in str(result)
    frame = pd.DataFrame(result.to_table())
    assert frame["label"].tolist() == classifier.classes.tolist()
    assert frame[["count_0", "count_1"]].to_numpy().tolist() == result.data.counts.tolist()


def test_a_long_table_is_cut_and_never_rounds_a_radius_up():
    result = threshold().certify(at_radius(*[1] * 100), num_samples=100)
    lines = str(result).splitlines()[3:]
    assert len(lines) == 61
    printed = np.array([float(line.split()[3]) for line in lines[:30]])
    assert np.all((printed <= result.data.radius[:30]) & (result.data.radius[:30] < printed + 1e-3))


def test_certificates_cross_process_boundaries(result):
    assert_same(pickle.loads(pickle.dumps(result)), result)


def test_a_stress_test_measures_the_closed_form_accuracy():
    report = threshold().stress_test(at_radius(2), [1], 0.2, trials=400, num_samples=50)
    np.testing.assert_array_equal(report.bare, report.errors[:, 0] > -0.2)
    for low, high in (report.bare_interval, report.smoothed_interval):
        assert low - 0.02 < stats.norm.cdf(1) < high + 0.02
        assert high - low < 0.08


def test_smoothing_beats_a_single_noisy_shot_in_a_stress_test():
    report = threshold(shots=1).stress_test(at_radius(*[6] * 20), [1] * 20, 0.05)
    assert report.bare.mean() == pytest.approx(np.sin(np.pi / 4 + 0.3) ** 2, abs=0.06)
    assert report.smoothed.mean() == 1


def test_labels_follow_the_axes_of_x_in_a_square_pub():
    (result,) = threshold().run([(at_radius(-3, 3), None, [[[0.1]], [[0.2]]])]).result()
    assert result.certified_accuracy([0, 1]) == result.certified_accuracy([[0], [1]]) == 1


@pytest.mark.parametrize("rule", ["votes", "mean"])
def test_an_input_without_votes_is_not_counted_as_right(rule):
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(Parameter("a"), 0)
    circuit.ry(x, 1)
    clf = SmoothedClassifier(circuit, input_params=[x], theta=[0], interpret={0: 0, 1: 1}.get)
    result = clf.certify([[0], [np.pi]], num_samples=100, rule=rule)
    assert result.data.counts.tolist() == [[100, 0], [0, 0]]
    assert result.metrics([0, 0]).accuracy == 0.5


def test_a_verdict_says_what_it_moved_and_by_how_much():
    classifier = chain([0.6, 0.6, 0], 0.1)
    result = classifier.certify(None)
    assert repr(result.covers_error(np.float32(0.25))).startswith(
        "An error of 0.25 rad on 3 weights at once: covered for 0 of 1"
    )
    assert "from 0 to 0.25 rad, on 3 weights" in repr(result.covers_error({"w[0]": 0.25}))
    angles = classifier.with_options(noise_on="angles", sites=["ry#0:q0"]).certify(None)
    assert "of 1 gate angle by 1%" in repr(angles.covers_over_rotation(0.01))


@pytest.mark.parametrize("rule", ["votes", "mean"])
def test_certificates_of_the_averaging_classifier_say_so(rule, tmp_path, capsys):
    result = rotation(1.0).certify(None, num_samples=100, rule=rule)
    result.save(path := tmp_path / "certificates.json")
    assert main(["verify", str(path)]) == 0
    for shown in (repr(result), result._repr_html_(), capsys.readouterr().out):
        assert ("averages probabilities" in shown) == (rule == "mean")
