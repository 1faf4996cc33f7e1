"""The figure of what is proven and what is found."""

import numpy as np
import pytest

from qiskit_smoothcert import plots
from tests.classifiers import threshold
from tests.plots.drawn import artist, rendered_texts

X = np.array([[1.3], [0.1], [np.pi / 2], [1.4]])


def test_each_input_has_its_bounds_in_one_order(ax):
    clf = threshold()
    results = clf.certify_bare(X), clf.certify(X, num_samples=500)
    found = clf.find_error(X, max_size=1), clf.find_error(X, True, max_size=1)
    assert plots.proven_and_found(*results, *found, ax=ax) is ax
    for subject, proven, seen in zip(["Bare", "Smoothed"], results, found, strict=True):
        places, sizes = artist(ax, f"{subject}: proven").get_data()
        assert places.round().tolist() == [1, 2, 3]
        np.testing.assert_array_equal(sizes, proven.largest_error()[[3, 0, 1]])
        assert artist(ax, f"{subject}: nothing proven").get_xdata().round().tolist() == [0]
        assert artist(ax, f"{subject}: error found").get_ydata()[-1] == seen.size[0]
        assert artist(ax, f"{subject}: none found, no proof").get_xdata().round()[-1] == 3
    assert "Input, sorted" in rendered_texts(ax)


def test_a_figure_without_any_size_can_be_drawn(ax):
    plots.proven_and_found(threshold().find_error([[0]], max_size=0.1), ax=ax)
    assert "Bare: none found, no proof" in rendered_texts(ax)


def test_results_about_different_things_are_refused(ax):
    clf = threshold()
    certificates = clf.certify(X, num_samples=100)
    for other, name in [
        (clf.certify_bare(X[::-1]), "differ in X"),
        (clf.with_options(theta=[0.1]).certify_bare(X), "differ in theta"),
        (clf.with_options(noise_on="angles").certify_bare(X), "differ in circuit or sites"),
        (clf.with_options(sigma=0.2).find_error(X, True), "differ in sigma"),
        (certificates, "two results"),
    ]:
        with pytest.raises(ValueError, match=name):
            plots.proven_and_found(certificates, other, ax=ax)
    with pytest.raises(TypeError, match="one argument each"):
        plots.proven_and_found([certificates], ax=ax)
