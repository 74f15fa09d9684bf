import math

import pytest

from streambn.errors import NameMatchError, ParameterError
from streambn.networks.network import MISSING_CODE, Network
from streambn.networks.states import NameMatcher, StateMatcher

STATES = ["low", "True", "2", "[10,20)", "[20,inf)", "NA"]


@pytest.mark.parametrize(
    ("token", "expected_code"),
    [("low", 0), (" LOW ", 0), (True, 1), (2.0, 2), ("2e0", 2), (10, 3), ("20", 4), ("NA", 5)]
    + [(token, MISSING_CODE) for token in ("", "?", "null", None, math.nan)],
)
def test_token_matches_state(token, expected_code):
    assert StateMatcher("v", STATES).match_token(token) == expected_code


def test_exact_match_resolves_ambiguous_case():
    matcher = StateMatcher("v", ["ab", "AB"])
    assert matcher.match_token("AB") == 1
    with pytest.raises(NameMatchError, match="ambiguous"):
        matcher.match_token("Ab")


@pytest.fixture
def matcher():
    return NameMatcher(Network({"Rain": ["no", "yes"], "level": ["1", "2"]}))


def test_assignment_is_encoded_from_exact_or_folded_names(matcher):
    assert matcher.encode_assignment({"level": "2", "Rain": "no"}) == {1: 1, 0: 0}
    assert matcher.encode_assignment({"level": 2, " rain": "NO"}) == {1: 1, 0: 0}


def test_exact_event_requires_every_variable_and_exact_states(matcher):
    assert matcher.encode_exact_event({"level": "2", "Rain": "no"}) == [0, 1]
    assert matcher.encode_exact_event({"level": 2, "Rain": "no"}) is None
    assert matcher.encode_exact_event({"Rain": "no"}) is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ({"rian": "no"}, "Did you mean 'Rain'"),
        ({"Rain": "yess"}, "Did you mean 'yes'"),
        ({"Rain": None}, "no state 'None'"),
        ({"Rain": ["no"]}, "no state"),
        ({"Rain": "no", "rain": "yes"}, "two states"),
    ],
)
def test_invalid_assignment_is_rejected(matcher, assignment, message):
    with pytest.raises(NameMatchError, match=message):
        matcher.encode_assignment(assignment)


def test_assignment_must_be_a_mapping(matcher):
    with pytest.raises(ParameterError, match="map variables to states"):
        matcher.encode_assignment("Rain")


@pytest.mark.parametrize(
    ("states", "tokens", "expected_codes"),
    [
        (["[-10;0[", "[0;10.5[", "[10.5;3e+07]"], [-10, 0, 10.4, 10.5, 3e7], [0, 1, 1, 2, 2]),
        (["(0;1.5[", "[1.5;3)"], [-99, 0, 1.5, 3, 99], [0, 0, 1, 1, 1]),
        (["[0;1]", "]1;2]", "(2;3)", "[3;4]"], [1, 2, 2.5, 3], [0, 1, 2, 3]),
    ],
)
def test_intervals_with_semicolons_and_reversed_brackets(states, tokens, expected_codes):
    assert list(map(StateMatcher("size", states).match_token, tokens)) == expected_codes
