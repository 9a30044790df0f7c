"""Evidence that a mean is not zero, which stays valid however often one looks at it."""

import math

import scipy

# (weight, prior precision of the effect in standard deviations). The second prior lets a large,
# clean effect be settled from a few values.
_PRIORS = ((0.8, 0.25), (0.2, 0.002))


def evidence_above_zero(t: float, count: int) -> float:
    """The e-value of a t statistic over `count` values, against "the mean is zero or less".

    This is the Bayes factor of the one-sample t test under a half-normal prior on the effect size.
    Under the null it is a non-negative supermartingale, so by Ville's inequality the chance that it
    *ever* reaches 1/alpha is at most alpha.
    """
    agreement = 1.0 if math.isinf(t) else t * t / (t * t + count - 1)
    total = 0.0
    for weight, precision in _PRIORS:
        shrunk = agreement * count / (count + precision)
        log_factor = 0.5 * math.log(precision / (count + precision))
        log_factor -= 0.5 * count * math.log1p(-shrunk)
        posterior_t = math.copysign(math.sqrt(count * shrunk / (1 - shrunk)), t)
        positive = float(scipy.special.stdtr(count, posterior_t))
        total += weight * math.exp(min(log_factor, 600)) * 2 * positive
    return total


def fewest_pairs(alpha: float) -> int:
    """The fewest process pairs on which a change can be called at level `alpha`.

    A process often lands in one of two states for its whole life. By chance alone, up to one pair
    in four then has base in the good state and head in the bad, and a run of those looks noiseless.
    """
    return math.ceil(math.log(alpha) / math.log(0.25))
