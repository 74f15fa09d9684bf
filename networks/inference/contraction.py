"""One step of variable elimination: multiply factors and sum out variables, in linear or in log space."""

from collections.abc import Sequence
from itertools import chain
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streambn.networks.network import FloatArray

# The variable of each axis of a factor.
Scope: TypeAlias = tuple[int, ...]

# From this product size, einsum's conversion to a matrix product repays its overhead.
_MIN_OPTIMIZED_ENTRIES = 2**13


class Step(NamedTuple):
    """Replaces the factors in the slots `inputs` by one in the slot `output`. Their product has `size` entries."""

    inputs: Sequence[int]
    input_scopes: Sequence[Scope]
    output: int
    output_scope: Scope
    size: int
    subscripts: str


def create_step(
    inputs: Sequence[int], input_scopes: Sequence[Scope], output: int, output_scope: Scope, size: int
) -> Step:
    """Return a step with its einsum subscripts. Labels are local to the step, since einsum has only 52."""
    get_label = dict(zip(dict.fromkeys(chain(*input_scopes)), ascii_letters, strict=False)).__getitem__
    input_labels = ",".join(["".join(map(get_label, scope)) for scope in input_scopes])
    subscripts = f"{input_labels}->{''.join(map(get_label, output_scope))}"
    return Step(inputs, input_scopes, output, output_scope, size, subscripts)


def contract_factors(step: Step, factors: list[NDArray[Any]]) -> NDArray[Any]:
    """Run `step` on probabilities. On Boolean factors, the result tells which entries are above 0."""
    result: NDArray[Any] = np.einsum(step.subscripts, *factors, optimize=step.size >= _MIN_OPTIMIZED_ENTRIES)
    return result


def contract_log_factors(step: Step, log_factors: list[FloatArray]) -> FloatArray:
    """Run `step` on log-probabilities. Each output entry has a scale of its own, so none underflows."""
    summed_variables = sorted(set(chain(*step.input_scopes)).difference(step.output_scope))
    variables = [*summed_variables, *step.output_scope]
    aligned_factors = []
    for scope, log_factor in zip(step.input_scopes, log_factors, strict=True):
        transposed = log_factor.transpose([scope.index(variable) for variable in variables if variable in scope])
        aligned_factors.append(transposed[tuple([slice(None) if index in scope else None for index in variables])])
    log_product = np.zeros(np.broadcast(*aligned_factors).shape)
    for aligned_factor in aligned_factors:
        log_product += aligned_factor
    if not summed_variables:
        return log_product
    return sum_log_probabilities(log_product.reshape(-1, *log_product.shape[len(summed_variables) :]))


def sum_log_probabilities(log_terms: FloatArray) -> FloatArray:
    """Return the log of the sum along the first axis of exp(`log_terms`), overwriting `log_terms`."""
    # A finite initial value avoids (-inf) - (-inf) where every term is impossible.
    log_scales = log_terms.max(axis=0, initial=np.finfo(np.float64).min)
    log_terms -= log_scales
    with np.errstate(divide="ignore", under="ignore"):
        log_sums: FloatArray = np.log(np.exp(log_terms, out=log_terms).sum(axis=0)) + log_scales
    return log_sums
