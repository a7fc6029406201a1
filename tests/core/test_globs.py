import random
import re
from fnmatch import fnmatchcase

import pytest

from presence_ws.core.globs import MAX_PATTERN_BYTES, excess, matcher
from presence_ws.keys.scoped_keys import ScopedKey, ScopeTooLarge, sign
from presence_ws.keys.scopes import Scope

PIECES = [*"abc**?[]!-^\\/é", "[a-c]", "[!b]", "[]a]", "[c-a]", "[a-cb-é]", "[--b]"]
# fnmatch drops an empty range, and then takes a `!` behind it for a negation.
FNMATCH_IS_WRONG = re.compile(r"\[(?:.-.)+!")


def test_globs_mean_what_they_do_to_fnmatch():
    chance, matched = random.Random(1), 0

    def text(pieces, longest):
        return "".join(chance.choices(pieces, k=chance.randint(0, longest)))

    for _ in range(3000):
        globs = tuple(text(PIECES, 5) for _ in range(chance.randint(0, 4)))
        if any(map(FNMATCH_IS_WRONG.search, globs)):
            continue
        for name in (text("aabbc[]!-^\\/é", 4) for _ in range(20)):
            expected = any(fnmatchcase(name, glob) for glob in globs)
            assert matcher(globs)(name) is expected, (globs, name)
            matched += expected
    assert matched > 3000


def test_a_prefix_is_found_behind_longer_ones():
    matches = matcher(("ab*", "abc*", "abd*", "b*"))
    assert [matches(name) for name in ("a", "ab", "abz", "ac", "b")] == [0, 1, 1, 0, 1]


def test_only_patterns_count_against_the_limit():
    assert not excess([f"team-{number}:*" for number in range(1000)] + ["?" * MAX_PATTERN_BYTES])
    assert excess(["?" * MAX_PATTERN_BYTES, "?"])


def test_no_key_is_made_with_too_many_patterns():
    scope = Scope.of([], [f"*-{number:04}" for number in range(400)], ["read"])
    with pytest.raises(ScopeTooLarge, match="2048 bytes together"):
        sign(b"secret", ScopedKey(scope, 0))
