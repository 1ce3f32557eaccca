"""Check exclusions that apply to many sources, of which only some may have the excluded variable."""

import contextlib
import dataclasses
from collections.abc import Iterable

from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.search import Search
from reshape_store.pipeline.selection import OptionalPattern
from reshape_store.sources.session import Session


def shared_exclusions(where: Location, sources: Iterable[Location], options: Options) -> tuple[str, ...]:
    """Raise Error unless each exclusion matches in some source. Returns them as optional for each source."""
    missing, is_any_read = list(options.exclude), False
    search = Search(where)
    for path in sources:
        if not missing:
            break
        session = Session(planning=True)
        # A source that cannot be read is reported when its turn comes.
        with (
            contextlib.suppress(Error),
            opened(path, session, dataclasses.replace(options, transpose=())) as (source, _),
        ):
            missing, is_any_read = search.unmatched(source.root(), missing, "read"), True
    if is_any_read:
        search.refuse(missing, "nothing to exclude")
    return tuple(options.exclude if missing else map(OptionalPattern, options.exclude))
