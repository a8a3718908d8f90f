"""The intercepts for the user's X, from those for the centred X, without a loss of digits."""

import math

import numpy as np

from .._types import Array

HALF_DIGITS = 26  # of float64's 53 bits


def _halves(x: Array) -> Array:
    """Two numbers that add up to x, and have so few digits that their products are exact."""
    mantissa, exponent = np.frexp(x)
    high = np.ldexp(np.round(np.ldexp(mantissa, HALF_DIGITS)), exponent - HALF_DIGITS)
    return np.array([high, x - high])


def less_products(b: Array, centre: Array, w: Array) -> Array:
    """b - centre @ w, rounded only once, since its terms can be far larger than it is."""
    far = np.flatnonzero(centre)
    halves, result = -_halves(centre[far])[:, None], np.empty_like(b)
    for k, own in enumerate(_halves(w[far]).transpose(2, 0, 1)):
        result[k] = math.fsum([b[k], *(halves * own).ravel().tolist()])
    return result
