"""Real polynomials in decimal arithmetic, highest power first. Call these functions inside `extend_precision()`.

The poles of a fast-sampled system lie so close together that float64 arithmetic on its coefficients loses them. Decimal
arithmetic also gives the same digits on every CPU, which LAPACK's eigenvalues do not.
"""

import decimal
from collections.abc import Iterable
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import NamedTuple

from loopwright.errors import ModelError

Polynomial = list[Decimal]

_DIGIT_COUNT = 100
# A root's residual, as a fraction of the sum of the terms' magnitudes.
_ROOT_TOLERANCE = Decimal("1e-80")
_REAL_ROOT_TOLERANCE = Decimal("1e-70")
_FLOAT64_TOLERANCE = Decimal(2) ** -52
_MAX_ITERATIONS = 5000


class Root(NamedTuple):
    """A real root or, if `imag` is not zero, a conjugate pair."""

    real: Decimal
    imag: Decimal = Decimal(0)

    def to_polynomial(self) -> Polynomial:
        if not self.imag:
            return [Decimal(1), -self.real]
        return [Decimal(1), -2 * self.real, self.real**2 + self.imag**2]


def extend_precision() -> AbstractContextManager[decimal.Context]:
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
    return decimal.localcontext(decimal.Context(_DIGIT_COUNT, decimal.ROUND_HALF_EVEN, traps=traps))


def expand_roots(roots: Iterable[Root], gain: Decimal) -> Polynomial:
    product = [gain]
    for root in roots:
        factor = root.to_polynomial()
        terms = [Decimal(0)] * (len(product) + len(factor) - 1)
        for index, coefficient in enumerate(product):
            for shift, multiplier in enumerate(factor):
                terms[index + shift] += coefficient * multiplier
        product = terms
    return product


def divide_by_root(polynomial: Polynomial, root: Root) -> tuple[Polynomial, Polynomial]:
    """The quotient, and a remainder with one coefficient for a real root and two for a pair."""
    _, *divisor = root.to_polynomial()
    terms = [Decimal(0)] * (len(divisor) - len(polynomial)) + polynomial
    quotient_length = len(terms) - len(divisor)
    for index in range(quotient_length):
        for shift, coefficient in enumerate(divisor, 1):
            terms[index + shift] -= terms[index] * coefficient
    return terms[:quotient_length], terms[quotient_length:]


def find_roots(polynomial: Polynomial, is_discrete: bool) -> list[Root]:
    """With `is_discrete`, a root that differs from 1 only by the float64 rounding of the coefficients is exactly 1."""
    roots = []
    while not polynomial[-1]:
        roots.append(Root(Decimal(0)))
        polynomial = polynomial[:-1]
    integrator = Root(Decimal(1))
    magnitudes = [abs(coefficient) for coefficient in polynomial]
    while is_discrete and len(polynomial) > 1:
        if abs(sum(polynomial, Decimal(0))) > _FLOAT64_TOLERANCE * sum(magnitudes):
            break
        roots.append(integrator)
        polynomial = divide_by_root(polynomial, integrator)[0]
        magnitudes = divide_by_root(magnitudes, integrator)[0]
    while len(polynomial) > 1:
        roots.append(_find_root(polynomial))
        polynomial = divide_by_root(polynomial, roots[-1])[0]
    return roots


def _find_root(polynomial: Polynomial) -> Root:
    """Damped Newton iteration from inside the smallest root. It converges, since |p| has no other local minimum."""
    radius = min(
        Decimal(10) ** ((polynomial[-1] / coefficient).adjusted() // power)
        for power, coefficient in enumerate(reversed(polynomial))
        if power and coefficient
    )
    point = Root(radius * Decimal("0.31"), radius * Decimal("0.37"))
    for _ in range(_MAX_ITERATIONS):
        if _is_root(polynomial, point, _ROOT_TOLERANCE):
            break
        point = _take_newton_step(polynomial, point)
    else:
        raise ModelError("The poles of the system's denominator cannot be found. Give it as a state-space system.")
    if len(polynomial) == 2 or _is_root(polynomial, Root(point.real), _REAL_ROOT_TOLERANCE):
        return Root(point.real)
    return Root(point.real, abs(point.imag))


def _take_newton_step(polynomial: Polynomial, point: Root) -> Root:
    value, slope = _evaluate(polynomial, point)
    quotient = _multiply(value, Root(slope.real, -slope.imag))
    step = Root(quotient.real / _compute_squared_magnitude(slope), quotient.imag / _compute_squared_magnitude(slope))
    for _ in range(_MAX_ITERATIONS):
        candidate = Root(point.real - step.real, point.imag - step.imag)
        if _compute_squared_magnitude(_evaluate(polynomial, candidate)[0]) < _compute_squared_magnitude(value):
            break
        # A turn as well as a shorter step, so that the iteration cannot end on a saddle point of |p|.
        step = _multiply(step, Root(Decimal("0.4"), Decimal("0.3")))
    return candidate


def _is_root(polynomial: Polynomial, point: Root, tolerance: Decimal) -> bool:
    radius = _compute_squared_magnitude(point).sqrt()
    scale = _evaluate([abs(coefficient) for coefficient in polynomial], Root(radius))[0].real
    return _compute_squared_magnitude(_evaluate(polynomial, point)[0]) <= (tolerance * scale) ** 2


def _evaluate(polynomial: Polynomial, point: Root) -> tuple[Root, Root]:
    """The complex value and derivative, by Horner's rule."""
    value = slope = Root(Decimal(0))
    for coefficient in polynomial:
        slope = _multiply(slope, point)
        slope = Root(slope.real + value.real, slope.imag + value.imag)
        value = _multiply(value, point)
        value = Root(value.real + coefficient, value.imag)
    return value, slope


def _multiply(first: Root, second: Root) -> Root:
    real = first.real * second.real - first.imag * second.imag
    return Root(real, first.real * second.imag + first.imag * second.real)


def _compute_squared_magnitude(value: Root) -> Decimal:
    return value.real**2 + value.imag**2
