"""Globs of names: `*`, `?` and `[...]`, in exact letter case. `*` also matches a slash."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache

MATCHERS_CACHED = 256
_PREFIX_GLOB = re.compile(r"[^*?\[]*\*")


@lru_cache(MATCHERS_CACHED)
def matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """A test of whether a name matches any of the globs."""
    if all(map(_PREFIX_GLOB.fullmatch, globs)):
        # Each user's token may have globs of its own, and compiling costs as much as a join.
        prefixes = tuple(glob[:-1] for glob in globs)
        return lambda name: name.startswith(prefixes)
    pattern = re.compile("|".join(map(fnmatch.translate, globs)))
    return lambda name: pattern.match(name) is not None
