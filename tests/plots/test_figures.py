import subprocess
import sys
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier, library, plots
from qiskit_smoothcert.training import Sweep, Trial
from tests.plots.drawn import artist, rendered_texts

# Three right, one at the boundary, and one certified with the wrong label.
X, Y = np.array([0.0, 1.2, 1.8, np.pi / 2, 3.0]), [0, 0, 1, 0, 0]


@pytest.fixture(scope="module")
def clf():
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + Parameter("$a$") + Parameter("_fixed"), 0)
    circuit.rz(Parameter("phase"), 0)
    return SmoothedClassifier(
        circuit, input_params=[x], theta=[0, 0, 0], sigma=[0.2, 0, 0.5], seed=0
    )


@pytest.fixture(scope="module")
def certificates(clf):
    return clf.certify(X, num_samples=2000)


@pytest.mark.parametrize(("radians", "unit"), [(False, 1), (True, 0.2)])
def test_certified_accuracy_steps_down_at_each_right_input(clf, radians, unit, ax):
    certificates = clf.with_options(sigma=[0.2, 0.21, 0.5]).certify(X, num_samples=2000)
    plots.certified_accuracy(certificates, Y, radians=radians, label="_$1 or $2", ax=ax)
    radii, shares = ax.lines[0].get_data()
    np.testing.assert_allclose(radii, [0, *(unit * certificates.data.radius[[2, 1, 0]])])
    np.testing.assert_allclose(shares, [0.6, 0.4, 0.2, 0])
    assert ax.lines[0].get_drawstyle() == "steps-post"
    assert "_$1 or $2" in rendered_texts(ax)


def test_one_hot_labels_and_a_second_curve(clf, certificates, ax):
    named = clf.with_options()
    named.classes = np.eye(2, dtype=int)
    plots.certified_accuracy(named.certify(X, num_samples=2000), np.eye(2)[Y], ax=ax)
    plots.certified_accuracy(certificates, Y, ax=ax)
    first, second = ax.lines
    np.testing.assert_array_equal(first.get_xydata(), second.get_xydata())
    assert first.get_color() != second.get_color()


@pytest.mark.parametrize("radians", [False, True])
def test_curves_in_two_units_do_not_share_an_axis(certificates, radians, ax):
    plots.certified_accuracy(certificates, Y, radians=radians, ax=ax)
    with pytest.raises(ValueError, match="in every call, or in none"):
        plots.certified_accuracy(certificates, Y, radians=not radians, ax=ax)
    assert len(ax.lines) == 1


def test_one_label_serves_an_input_under_several_theta(clf, ax):
    (result,) = clf.run([([0.0], [[0, 0, 0], [3, 0, 0]])], num_samples=100).result()
    plots.certified_accuracy(result, [0], ax=ax)
    assert ax.lines[0].get_ydata().tolist() == [0.5, 0]


def test_figures_show_that_everything_abstained(clf, certificates):
    nothing = clf.certify([np.pi / 2], num_samples=100)
    left, right = Figure().subplots(1, 2)
    plots.certified_accuracy(nothing, [0], ax=left)
    assert (left.lines[0].get_marker(), left.get_xlim()[0]) == ("o", 0)
    plots.certified_accuracy(certificates, Y, ax=left)
    assert left.get_xlim()[1] > certificates.data.radius[0]
    assert "No error is certified" in rendered_texts(plots.semi_axes(nothing, ax=right))


@pytest.mark.parametrize("index", [None, 1])
def test_semi_axes_tell_the_three_kinds_of_site_apart(certificates, index, ax):
    plots.semi_axes(certificates, index=index, ax=ax)
    radius = certificates.data.radius.mean() if index is None else certificates.data.radius[1]
    for label, place, sigma in (("Smoothed", 0, 0.2), ("Inert, cut off", 2, 0.22)):
        (bar,) = artist(ax, label)
        assert (bar.get_center()[0], bar.get_height()) == pytest.approx((place, radius * sigma))
    assert artist(ax, "Sigma 0").get_xydata().tolist() == [[1, 0]]
    assert {"$a$", "_fixed", "phase"} <= rendered_texts(ax)


@pytest.mark.parametrize(("count", "named"), [(69, 69), (500, 50)])
def test_names_of_many_sites_do_not_overlap_and_new_axes_change_no_style(count, named):
    circuit, weights = QuantumCircuit(1), ParameterVector("w", count)
    for weight in weights:
        circuit.ry(weight, 0)
    sigma = np.linspace(0.001, 0.002, count)
    result = SmoothedClassifier(circuit, theta=np.zeros(count), sigma=sigma).certify(
        None, num_samples=50
    )
    matplotlib.use("agg")
    from matplotlib import pyplot

    style = dict(matplotlib.rcParams)
    ax = plots.semi_axes(result)
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    assert dict(matplotlib.rcParams) == style
    heights = [bar.get_height() for bar in ax.patches] or ax.lines[0].get_ydata()
    np.testing.assert_allclose(heights, result.data.radius[0] * sigma)
    labels = ax.get_xticklabels()
    assert len(labels) >= named
    assert [label.get_text() for label in labels] == [f"w[{tick}]" for tick in ax.get_xticks()]
    boxes = np.array([label.get_window_extent().intervalx for label in labels])
    assert (boxes[1:, 0] >= boxes[:-1, 1]).all()


def test_phase_diagram(certificates, ax):
    couplings = np.arange(10.0).reshape(5, 2) / 3
    plots.phase_diagram(certificates, Y, couplings, ax=ax)
    (dots,) = ax.collections
    np.testing.assert_array_equal(dots.get_offsets(), couplings[:3])
    np.testing.assert_array_equal(dots.get_array(), certificates.data.radius[:3])
    np.testing.assert_array_equal(artist(ax, "Abstained").get_xydata(), couplings[[3]])
    np.testing.assert_array_equal(artist(ax, "Certified, but").get_xydata(), couplings[[4]])
    with pytest.raises(ValueError, match=r"shape \(5, 2\)"):
        plots.phase_diagram(certificates, Y, couplings.T, ax=ax)


def test_drawn_boundaries_are_where_the_phase_changes(certificates, ax):
    plots.phase_diagram(certificates, Y, np.zeros((5, 2)), ax=ax)
    corners = artist(ax, "True boundary").get_xydata()
    segments = zip(corners[::3], corners[1::3], strict=True)
    drawn = np.concatenate([np.linspace(start, end, 200) for start, end in segments])
    assert (library.cluster_phase(*(drawn + np.array([0, 0.01])).T)
            != library.cluster_phase(*(drawn - np.array([0, 0.01])).T)).mean() > 0.99  # fmt: skip
    j1, j2 = np.random.default_rng(0).uniform(-4, 4, (2, 4000))
    changes = library.cluster_phase(j1, j2) != library.cluster_phase(j1 + 0.03, j2 + 0.02)
    distances = np.hypot(j1[changes, None] - drawn[:, 0], j2[changes, None] - drawn[:, 1])
    assert distances.min(axis=1).max() < 0.07
    phases = {"topological": 0, "ferro": 1, "antiferro": 2, "trivial": 3}
    for text in ax.texts:
        assert library.cluster_phase(*text.get_position()) == phases[text.get_text().split("-")[0]]


def test_training_history(clf, ax):
    history = clf.with_options().fit(X[:3], Y[:3], iterations=30, validation=(X, Y)).history
    for quantity in ("loss", "accuracy"):
        ax.clear()
        plots.training_history(history, quantity, ax=ax)
        np.testing.assert_array_equal(
            artist(ax, "Training").get_data(), [range(1, 31), getattr(history, quantity)]
        )
        steps, values = artist(ax, "Validation").get_data()
        assert len(steps)
        assert values.tolist() == getattr(history, f"validation_{quantity}")[steps - 1].tolist()
    ax.clear()
    plots.training_history(history, "sigma", ax=ax)
    np.testing.assert_array_equal(artist(ax, "Geometric").get_ydata(), history.sigma_mean)
    band = artist(ax, "Smallest").get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (history.sigma_min.min(), history.sigma_max.max())
    with pytest.raises(TypeError, match=r"call clf\.fit"):
        plots.training_history(clf.history, ax=ax)


@pytest.mark.parametrize("quantity", ["loss", "sigma"])
def test_a_single_iteration_shows(clf, quantity, ax):
    plots.training_history(clf.with_options().fit(X, Y, iterations=1).history, quantity, ax=ax)
    assert ax.lines[0].get_marker() == "o"


def test_injected_noise_shows_student_intervals_in_order_of_size(clf, ax):
    def tests(model):
        return [model.stress_test(X[:3], Y[:3], tau, trials=30) for tau in (0.8, 0.4)]

    robust, plain = tests(clf), tests(clf.with_options(theta=[0.3, 0, 0]))
    plots.injected_noise(robust, plain=plain, ax=ax)
    for label, results, field in (
        ("Smoothed", robust, "smoothed"), ("Robustly", robust, "bare"), ("Plainly", plain, "bare"),
    ):  # fmt: skip
        line, _, (bars,) = artist(ax, label)
        # The mean length of a normal vector in three dimensions.
        np.testing.assert_allclose(line.get_xydata()[:, 0], np.array([0.4, 0.8]) * 1.596, rtol=0.2)
        for test, mean, bar in zip(
            results[::-1], line.get_ydata(), bars.get_segments(), strict=True
        ):
            accuracy = getattr(test, field)
            assert mean == accuracy.mean()
            np.testing.assert_allclose(
                bar[:, 1], stats.t.interval(0.95, 29, mean, stats.sem(accuracy))
            )
    with pytest.raises(TypeError, match="stress_test"):
        plots.injected_noise([], ax=ax)


def sweep_of(*rows):
    names = ("accuracy", "volume_root", "semi_axis_std")
    rest = {"settings": {}, "seed": 0, "theta": np.zeros(1), "sigma": np.ones(1)}
    return Sweep(
        tuple(
            Trial(number=number, metrics=dict(zip(names, row, strict=True)), **rest)
            for number, row in enumerate(rows)
        )
    )


SWEEP = sweep_of((0.9, 1, 3), (0.8, 3, 7), (0.75, 1.5, 4), (0.7, 5, 11), (0.3, 6, 0))


def test_frontier_and_its_line(ax):
    plots.frontier(SWEEP, min_accuracy=0.7, ax=ax)
    assert artist(ax, "Frontier").get_xydata().tolist() == [[0.9, 1], [0.8, 3], [0.7, 5]]
    assert artist(ax, "Other").get_xydata().tolist() == [[0.75, 1.5], [0.3, 6]]
    np.testing.assert_allclose(artist(ax, "Fit: -0.2 ").get_xydata(), [[0.7, 5], [0.9, 1]])
    assert "validation" in ax.get_xlabel()


@pytest.mark.parametrize("draw", [plots.frontier, plots.robustness_variance])
@pytest.mark.parametrize(
    ("third", "fitted"), [((), False), ([(0.8, 3, 7)], False), ([(0.7, 4, 8)], True)]
)
def test_a_line_needs_three_distinct_points(draw, third, fitted, ax):
    draw(sweep_of((0.9, 1, 3), (0.8, 3, 7), *third), ax=ax)
    assert any(line.get_linestyle() == "--" for line in ax.lines) == fitted
    assert any(label.startswith("Fit") for label in ax.get_legend_handles_labels()[1]) == fitted


def test_test_data_moves_the_points_and_does_not_choose_them(ax):
    test = [SimpleNamespace(accuracy=0.5, volume_root=value) for value in (1, 2, 9, 3, 4)]
    plots.frontier(SWEEP, test=test, min_accuracy=0.7, ax=ax)
    assert artist(ax, "Frontier").get_ydata().tolist() == [1, 2, 3]
    assert ax.get_legend_handles_labels()[1] == ["Other trials", "Frontier"]
    assert "test" in ax.get_xlabel()
    with pytest.raises(ValueError, match="4 entries but the sweep has 5"):
        plots.frontier(SWEEP, test=test[1:], ax=ax)
    with pytest.raises(ValueError, match="between 0 and 1"):
        plots.frontier(SWEEP, min_accuracy=70, ax=ax)


def test_robustness_variance(ax):
    plots.robustness_variance(SWEEP, min_accuracy=0.7, bins=2, ax=ax)
    np.testing.assert_allclose(artist(ax, "Fit: slope 2, r = 1.00").get_xydata(), [[1, 3], [5, 11]])
    means, _, (bars,) = artist(ax, "Bin")
    assert means.get_xydata().tolist() == [[1.25, 3.5], [4, 9]]
    np.testing.assert_allclose(bars.get_segments()[1][:, 1], [9 - 8**0.5, 9 + 8**0.5])


@pytest.mark.parametrize("draw", [plots.frontier, plots.robustness_variance])
def test_an_empty_sweep_and_wrong_test_data_are_refused(draw, certificates, ax):
    with pytest.raises(ValueError, match="no trials"):
        draw(sweep_of(), ax=ax)
    with pytest.raises(TypeError, match="Certificates without volume_root"):
        draw(SWEEP, test=[certificates] * 5, ax=ax)
    with pytest.raises(ValueError, match="1 entries but the sweep has 5"):
        draw(SWEEP, test=certificates.metrics(Y), ax=ax)


@pytest.mark.parametrize("sizes", [(0.02, 0.3), (0.3, 0.02)])
def test_panels_that_share_an_axis_cut_nothing_off(clf, sizes):
    rows = Figure().subplots(3, 2, sharey="row")
    for (bars, course, trials), size in zip(rows.T, sizes, strict=True):
        model = clf.with_options(sigma=size)
        plots.semi_axes(model.certify([0.0], num_samples=100), ax=bars)
        plots.training_history(model.fit(X, Y, iterations=3).history, "sigma", ax=course)
        plots.frontier(sweep_of((0.9, size, 0)), ax=trials)
    rows[0, 0].figure.draw_without_rendering()
    for panel in rows.flat:
        assert panel.get_ylim()[0] == 0
        assert panel.get_ylim()[1] >= panel.dataLim.y1


def test_what_cannot_be_drawn_is_refused(clf, certificates, ax):
    with pytest.raises(TypeError, match=r"axes\[0\]"):
        plots.semi_axes(certificates, ax=[ax])
    result = clf.run([(X[:, None], np.zeros((2, 1, 3)))], num_samples=50).result()
    with pytest.raises(TypeError, match=r"result\(\)\[0\]"):
        plots.semi_axes(result, ax=ax)
    with pytest.raises(ValueError, match=r"shape \(2, 5\)"):
        plots.semi_axes(result[0], ax=ax)


def test_without_matplotlib_the_import_works_and_drawing_names_the_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from qiskit_smoothcert import plots\n"
        "plots.certified_slice(None, None, None)"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "'matplotlib' library is required to use 'qiskit_smoothcert.plots'" in ran.stderr
    assert "pip install matplotlib" in ran.stderr
