"""Quantiles of the Beta distribution. SciPy is only an extra, and takes longer to import than a query may."""

import math

# From this value of both parameters, the closed form is within 0.3% of the interval's width.
_MIN_ASYMPTOTIC_SHAPE = 5
# Beyond this `b`, the distribution is a scaled Gamma distribution, and `lgamma` loses the digits that matter.
_MAX_EXACT_SHAPE = 1e8
_MAX_ITERATIONS = 100
_TAIL_PROBABILITY = 0.025
NORMAL_QUANTILE = 1.959963984540054


def compute_logit_interval(a: float, b: float) -> tuple[float, float]:
    """Return the log-odds of the 2.5% and the 97.5% quantile of Beta(`a`, `b`). They stay accurate near 0 and 1.

    >>> [round(1 / (1 + math.exp(-logit)), 3) for logit in compute_logit_interval(1, 1)]
    [0.025, 0.975]
    """
    if a > b:
        lower, upper = compute_logit_interval(b, a)
        return -upper, -lower
    if a >= _MIN_ASYMPTOTIC_SHAPE:
        return _approximate_logit(a, b, NORMAL_QUANTILE), _approximate_logit(a, b, -NORMAL_QUANTILE)
    shift = math.log(min(1, _MAX_EXACT_SHAPE / b))
    b = min(b, _MAX_EXACT_SHAPE)
    return shift + _solve_lower_logit(a, b), shift - _solve_lower_logit(b, a)


def _approximate_logit(a: float, b: float, deviation: float) -> float:
    """Carter's approximation, for the quantile `deviation` standard normal deviations below the median."""
    a_term, b_term, correction = 1 / (2 * a - 1), 1 / (2 * b - 1), (deviation**2 - 3) / 6
    harmonic_mean = 2 / (a_term + b_term)
    spread = deviation * math.sqrt(harmonic_mean + correction) / harmonic_mean
    return math.log(a / b) - 2 * (spread - (b_term - a_term) * (correction + 5 / 6 - 2 / (3 * harmonic_mean)))


def _solve_lower_logit(a: float, b: float) -> float:
    """Newton's method on the log of the CDF, which is concave in the log-odds, so that it converges from any start."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    logit = math.log(a / (b + 1 + 2 * math.sqrt(b))) if a > b else (math.log(_TAIL_PROBABILITY * a) + log_beta) / a
    for _ in range(_MAX_ITERATIONS):
        log_x = min(logit, 0) - math.log1p(math.exp(-abs(logit)))
        log_complement = log_x - logit
        log_density = a * log_x + b * log_complement - log_beta
        if math.exp(log_complement) > (b + 1) / (a + b + 2) or a <= b:
            log_cdf = log_density + math.log(_evaluate_fraction(a, b, math.exp(log_x)) / a)
        else:
            log_cdf = math.log1p(-math.exp(log_density) * _evaluate_fraction(b, a, math.exp(log_complement)) / b)
        step = (log_cdf - math.log(_TAIL_PROBABILITY)) * math.exp(log_cdf - log_density)
        logit -= step
        if abs(step) < 1e-2:
            break
    return logit


def _evaluate_fraction(a: float, b: float, x: float) -> float:
    """Return I_x(a, b) · a · B(a, b) / (x^a (1 - x)^b), from its continued fraction by Lentz's method."""
    numerator_ratio, denominator_ratio = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = denominator_ratio
    for index in range(1, _MAX_ITERATIONS):
        even_term = index * (b - index) * x / ((a + 2 * index - 1) * (a + 2 * index))
        odd_term = -(a + index) * (a + b + index) * x / ((a + 2 * index) * (a + 2 * index + 1))
        for term in even_term, odd_term:
            numerator_ratio, denominator_ratio = 1 + term / numerator_ratio, 1 / (1 + term * denominator_ratio)
            value *= numerator_ratio * denominator_ratio
        if abs(numerator_ratio * denominator_ratio - 1) < 1e-6:
            break
    return value
