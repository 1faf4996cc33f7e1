"""The one test of linearity, against Qiskit's own binding."""

import numpy as np
import pytest
from qiskit.circuit import ParameterVector

from qiskit_smoothcert._circuits.expressions import (
    AngleFunction,
    constant_slope,
    evaluate,
    linear_form,
    parameters_of,
)
from tests.circuits.test_fingerprint import a, b, c, random_angle


def test_a_linear_form_is_the_angle():
    rng, found = np.random.default_rng(0), 0
    for _ in range(600):
        angle = random_angle(rng, [a, b, c])
        if (form := linear_form(angle, {a, b})) is None:
            continue
        found += 1
        assert not {a, b} & set().union(*map(parameters_of, [form.offset, *form.slopes.values()]))
        point = dict(zip([a, b, c], rng.uniform(-50, 50, 3).tolist(), strict=True))
        terms = [point[p] * evaluate(slope, point) for p, slope in form.slopes.items()]
        assert evaluate(form.offset, point) + sum(terms) == pytest.approx(angle.bind_all(point))
    assert found > 150


@pytest.mark.parametrize(
    ("angle", "slope"),
    [(a, 1), (3 - a / 2, -0.5), (2 * a + b.sin(), 2), (a * b, None), (abs(a), None), (b, None)],
    ids=str,
)
def test_constant_slopes(angle, slope):
    assert constant_slope(angle, a) == slope


def test_a_slope_keeps_the_digits_that_multiplying_out_would_lose():
    slope = linear_form((b - 1e9) ** 2 * a, {a}).slopes[a]
    assert evaluate(slope, {b: 1e9 + 3}) == 9


def test_a_long_sum_is_linear():
    pixels = ParameterVector("x", 784)
    angle = sum((index + 1) * pixel for index, pixel in enumerate(pixels))
    assert linear_form(angle, set(pixels)).slopes[pixels[783]] == 784


def test_an_angle_that_is_real_by_way_of_complex_numbers():
    table = np.array([[-4.0], [4.0]])
    np.testing.assert_allclose(AngleFunction(abs(a**0.5), {a: 0})(table), [2, 2])
    np.testing.assert_allclose(AngleFunction(abs(a * (3 + 4j)), {a: 0})(table), [20, 20])
