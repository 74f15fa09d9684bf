"""A hash table from (variable, CSV field) to state code that NumPy probes for all the fields of a chunk at once.

A key is a field's bytes with the separator or line break that follows it, cut into 8-byte words. The table is a trie:
the pair (node, word) leads to a state code, or for a longer key to the next node. The first node is the variable's
index. A slot stores the word but not the node, because the slot's distance from the word's hash determines the node.
So a hit is an exact match, never a hash collision.
"""

import numpy as np
from numpy.typing import NDArray

from streambn.errors import NameMatchError
from streambn.events.encoder import INVALID_CODE, EventEncoder
from streambn.networks.network import Codes, IntArray
from streambn.tables.csv.decimal_commas import replace_decimal_comma
from streambn.tables.csv.escapes import unescape_text
from streambn.tables.csv.formulas import unescape_formula
from streambn.tables.csv.lines import PADDING_SIZE
from streambn.tables.csv.tokenizer import unquote_field

WORD_SIZE = PADDING_SIZE

_PROBE_COUNT = 8
_MAX_KEY_SIZE = 128
_FIRST_MISS_GROUP_SIZE = 256
_MAX_CACHED_RESULTS = 2**15
_MIN_HASH_BITS = 17
_MAX_HASH_BITS = 22
_MAX_SPELLING_HASH_BITS = 20
_MULTIPLIER = 0x9E3779B97F4A7C15
_MASK_BY_SIZE = np.array([2 ** (8 * size) - 1 for size in range(WORD_SIZE + 1)], dtype=np.uint64)


class TokenTable:
    """Caches the results of `StateMatcher.match_token`. Not thread-safe."""

    def __init__(self, encoder: EventEncoder, has_decimal_commas: bool) -> None:
        self._has_decimal_commas = has_decimal_commas
        network = encoder.network
        self._state_matchers = encoder.name_matcher.state_matchers
        self._dtype = encoder.dtype
        self._allocate_slots(min(_MAX_HASH_BITS, max(_MIN_HASH_BITS, (32 * sum(network.state_counts)).bit_length())))

    def _allocate_slots(self, hash_bits: int) -> None:
        self._results: dict[tuple[int, bytes], int | str] = {}
        self._inserted_keys: set[tuple[int, bytes]] = set()
        self._hash_shift = 64 - hash_bits
        self._node_count = len(self._state_matchers)
        self._free_entry_count = 2**hash_bits // 8
        # A key's slots are hash + node + i * stride, and every node is below the stride.
        self._probe_stride = self._node_count + self._free_entry_count
        slot_count = 2**hash_bits + self._probe_stride * _PROBE_COUNT
        self._words = np.zeros(slot_count, dtype=np.uint64)
        # A value is a state code, MISSING_CODE, INVALID_CODE for an empty slot, or INVALID_CODE minus a node.
        self._values = np.full(slot_count, INVALID_CODE, dtype=np.int32)
        # Other spellings, such as numbers inside an interval, must leave room for the states that occur later.
        self._free_spelling_count = self._free_entry_count // 2

    def encode_fields(self, data: bytes, variables: IntArray, delimiters: IntArray, sizes: IntArray) -> Codes:
        """Return the codes of rows of fields. An invalid row has `INVALID_CODE` in at least one column.

        A key is the `sizes` bytes of `data` that follow an offset in `delimiters`. Both arrays have one column for each
        of `variables`. `data` must end with `WORD_SIZE` bytes of padding.
        """
        if self._free_spelling_count <= 0:
            # Starting again drops the spellings that no longer occur, such as past timestamps.
            hash_bits = 64 - self._hash_shift
            self._allocate_slots(hash_bits + (hash_bits < _MAX_SPELLING_HASH_BITS))
        words = np.ndarray(len(data) - WORD_SIZE, dtype="<u8", buffer=data, offset=1, strides=1)
        codes = self._find_codes(words, variables, delimiters, sizes).astype(self._dtype)
        misses = (codes.ravel() == INVALID_CODE).nonzero()[0]
        is_invalid_row = np.zeros(len(codes), dtype=np.bool_)
        # The keys that a sample of the misses adds to the table usually match most of the others.
        group_size = _FIRST_MISS_GROUP_SIZE
        while len(misses):
            sample = slice(None, None, len(misses) // group_size | 1)
            group, misses = misses[sample], np.delete(misses, sample)
            rows, columns = np.divmod(group, len(variables))
            codes.put(group, self._match_keys(data, variables[columns], delimiters.take(group), sizes.take(group)))
            is_invalid_row[rows[codes.take(group) == INVALID_CODE]] = True
            misses = misses[~is_invalid_row[misses // len(variables)]]
            found_codes = self._find_codes(
                words, variables[misses % len(variables)], delimiters.take(misses), sizes.take(misses)
            )
            codes.put(misses, found_codes)
            misses = misses[found_codes == INVALID_CODE]
            group_size *= 2
        return codes

    def match_key(self, variable: int, key: bytes) -> int | str:
        """Return the code of a key, or the reason why it is invalid, and cache the result."""
        result = self._results.get((variable, key))
        if result is not None:
            # A spelling enters the table when it recurs, since many occur only once.
            if isinstance(result, int) and self._free_spelling_count > 0 and (variable, key) not in self._inserted_keys:
                self._inserted_keys.add((variable, key))
                free_entry_count = self._free_entry_count
                self._insert_key(variable, key, result)
                self._free_spelling_count -= free_entry_count - self._free_entry_count
            return result
        token = key[:-1].decode()
        matcher = self._state_matchers[variable]
        if '"' in token:
            token = unquote_field(token)
        if (unescaped_token := unescape_formula(token)) in matcher.exact_codes:
            token = unescaped_token
        elif "\\" in token and token not in matcher.exact_codes and unescape_text(token) in matcher.exact_codes:
            token = unescape_text(token)
        elif self._has_decimal_commas and "," in token and token.strip() not in matcher.exact_codes:
            token = replace_decimal_comma(token)
        try:
            result = matcher.match_token(token)
        except NameMatchError as error:
            result = str(error)
        if len(key) <= _MAX_KEY_SIZE:
            if len(self._results) >= _MAX_CACHED_RESULTS:
                self._results.clear()
                self._inserted_keys.clear()
            self._results[variable, key] = result
            if token in matcher.exact_codes:
                self._insert_key(variable, key, matcher.exact_codes[token])
        return result

    def _match_keys(self, data: bytes, variables: IntArray, delimiters: IntArray, sizes: IntArray) -> list[int]:
        starts = delimiters + 1
        keys = [data[start:stop] for start, stop in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]
        results = map(self.match_key, variables.tolist(), keys)
        return [INVALID_CODE if isinstance(result, str) else result for result in results]

    def _find_codes(
        self, words: NDArray[np.uint64], variables: IntArray, offsets: IntArray, sizes: IntArray
    ) -> NDArray[np.int32]:
        """Return the codes of the keys that start at `offsets` in `words`, or `INVALID_CODE` if they are not stored."""
        # `take` first copies all the unaligned words, which is faster than indexing unless few of them are needed.
        first_words = words.take(offsets, mode="wrap") if offsets.size * 16 > len(words) else words[offsets]
        values = self._probe_slots(first_words, variables, sizes)
        flat_values = values.reshape(-1)
        indices = (flat_values < INVALID_CODE).nonzero()[0]
        depth = 0
        while len(indices):
            depth += WORD_SIZE
            nodes = INVALID_CODE - flat_values[indices].astype(np.int64)
            next_values = self._probe_slots(words[offsets.take(indices) + depth], nodes, sizes.take(indices) - depth)
            flat_values[indices] = next_values
            indices = indices[next_values < INVALID_CODE]
        return values

    def _probe_slots(self, words: NDArray[np.uint64], nodes: IntArray, sizes: IntArray) -> NDArray[np.int32]:
        words &= _MASK_BY_SIZE.take(sizes, mode="clip")
        hashes = words * np.uint64(_MULTIPLIER)
        hashes >>= np.uint64(self._hash_shift)
        slots = hashes.view(np.int64)
        slots += nodes
        # The slots are in range, and this mode checks that fastest.
        values = self._values.take(slots, mode="wrap")
        misses = (self._words.take(slots, mode="wrap") != words).ravel().nonzero()[0]
        flat_values = values.reshape(-1)
        flat_values[misses] = INVALID_CODE
        for probe in range(1, _PROBE_COUNT):
            if not len(misses):
                break
            next_slots = slots.take(misses) + probe * self._probe_stride
            stored_words = self._words.take(next_slots)
            is_hit = stored_words == words.take(misses)
            flat_values[misses[is_hit]] = self._values.take(next_slots[is_hit])
            misses = misses[~is_hit & (stored_words != 0)]
        return values

    def _insert_key(self, node: int, key: bytes, code: int) -> None:
        for offset in range(0, len(key), WORD_SIZE):
            word = int.from_bytes(key[offset : offset + WORD_SIZE], "little")
            first_slot = (word * _MULTIPLIER % 2**64 >> self._hash_shift) + node
            slots = range(first_slot, first_slot + _PROBE_COUNT * self._probe_stride, self._probe_stride)
            slot = next((slot for slot in slots if self._words.item(slot) in (0, word)), None)
            if slot is None or word == 0 or self._free_entry_count == 0:
                return
            if self._words.item(slot):
                node = INVALID_CODE - self._values.item(slot)
                continue
            self._free_entry_count -= 1
            self._words[slot] = word
            if offset + WORD_SIZE >= len(key):
                self._values[slot] = code
            else:
                node = self._node_count
                self._node_count += 1
                self._values[slot] = INVALID_CODE - node
