"""Matching of tokens that still have the names from before a migration."""

from collections.abc import Mapping
from functools import cached_property

from streambn.networks.states import StateMatcher


class RenamedStateMatcher(StateMatcher):
    """A token that matches no state is tried against the keys of `renames`, before it is taken for `other`."""

    def __init__(self, matcher: StateMatcher, renames: Mapping[str, str]) -> None:
        super().__init__(matcher.variable, matcher.states, matcher.settings, rejects_local_numbers=True)
        self._matcher = matcher
        self._former_matcher = StateMatcher(matcher.variable, list(renames))
        self._current_codes = [self.exact_codes[state] for state in renames.values()]
        # A former name such as "None" must not be taken for a missing value.
        self.exact_codes = dict(zip(renames, self._current_codes, strict=True)) | self.exact_codes

    @cached_property
    def breakpoints(self) -> list[float]:
        return sorted({*self._matcher.breakpoints, *self._former_matcher.breakpoints})

    def _find_folded_state(self, text: str, folded_text: str) -> int | None:
        if (code := super()._find_folded_state(text, folded_text)) is not None:
            return code
        code = self._former_matcher._find_folded_state(text, folded_text)
        return None if code is None else self._current_codes[code]
