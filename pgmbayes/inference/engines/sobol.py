"""Scrambled quasi-random points, since ``scipy.stats`` takes longer to import than most questions.

They are a Sobol' sequence in base 2, which is a generalised Niederreiter sequence. A
random linear scramble and a digital shift make every point uniform.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count

import numpy as np

from pgmbayes.data.schema import Array

DIMENSIONS = 256
"""Nodes past this number take plain random numbers, since quasi-random ones gain nothing there."""
DIGITS = 30


def uniform_batches(dimensions: int, size: int, seed: int = 0) -> Iterator[Array]:
    """Yield one run of points after another as ``(dimensions, size)``. ``size`` is a power of 2."""
    rng, even = np.random.default_rng(seed), min(max(1, dimensions), DIMENSIONS)
    scramble = np.tril(rng.integers(2, size=(even, DIGITS, DIGITS)), -1) + np.eye(DIGITS)
    matrices = (scramble @ np.array([_matrix(own) for own in range(even)])).astype(int) % 2
    directions = 2 ** np.arange(DIGITS)[::-1] @ matrices
    first, bits = rng.integers(2**DIGITS, size=(even, 1)), size.bit_length() - 1
    for bit in range(bits):
        first = np.hstack([first, first ^ directions[:, [bit]]])
    for batch in count():
        later = directions[:, bits:] * (batch >> np.arange(DIGITS - bits) & 1)
        points = first ^ np.bitwise_xor.reduce(later, axis=1, keepdims=True)
        yield np.vstack([(points + 0.5) / 2**DIGITS, rng.random((max(0, dimensions - even), size))])


@cache
def _matrix(dimension: int) -> Array:
    """Return the matrix from an index's binary digits to a point's.

    For a polynomial ``p`` of degree ``e``, row ``j`` is the series of ``z^j g / p^(1 + j // e)``.
    The numerators ``g`` are random, or else polynomials that begin alike would give like points.
    """
    polynomial, rng = _polynomial(dimension), np.random.default_rng(dimension)
    degree, rows = polynomial.bit_length() - 1, np.zeros((DIGITS, DIGITS))
    quotient = _divided(1 << degree + DIGITS - 1, polynomial)[0]
    series, power = np.array([int(digit) for digit in f"{quotient:b}"]), np.ones(1, int)
    for j in range(DIGITS):
        if j % degree == 0:
            power = np.convolve(power, series)[:DIGITS] % 2
        numerator = np.append(1, rng.integers(2, size=degree - 1 - j % degree))
        rows[j, j:] = np.convolve(power, numerator)[: DIGITS - j] % 2
    return rows


@cache
def _polynomial(dimension: int) -> int:
    """Return the irreducible polynomials in turn, with their coefficients as binary digits."""
    earlier = [_polynomial(own) for own in range(dimension)]
    candidates = count(max(earlier, default=1) + 1)
    return next(p for p in candidates if all(_divided(p, q)[1] for q in earlier[:16]))


def _divided(dividend: int, divisor: int) -> tuple[int, int]:
    """Return the quotient and the remainder of two polynomials modulo 2."""
    quotient = 0
    while (shift := dividend.bit_length() - divisor.bit_length()) >= 0:
        quotient, dividend = quotient | 1 << shift, dividend ^ divisor << shift
    return quotient, dividend
