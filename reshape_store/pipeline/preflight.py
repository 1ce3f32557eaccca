"""Refuse a conversion before it starts, if it cannot fit its disk or its memory."""

import dataclasses
import shutil
from pathlib import Path

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.identity import identify
from reshape_store.io.location import Location
from reshape_store.pipeline.options import Options
from reshape_store.sources.headerless import is_headerless
from reshape_store.sources.session import Session

# Making a plan takes a moment, which is spared where only a rare source could fail to fit.
_AMPLE = 20


def require_room(source: Location, store: Path, options: Options, session: Session) -> None:
    size = identify(source).size
    try:
        total, _, free = shutil.disk_usage(store.parent)
    except OSError:
        return  # Writing will name the cause.
    is_tight = (
        total > 0 and (free < _AMPLE * size or options.layout == "padded") and options.compress == "none"
    )
    if not is_tight and (
        size < session.budget.memory // _AMPLE or is_headerless(source, options.format_options)
    ):
        return
    from reshape_store.analysis.planning import as_json, plan_of

    # The plan meets what must be held whole, and refuses it as the conversion would.
    needed = as_json(plan_of(source, dataclasses.replace(options, skip_unreadable=True), session))["bytes"]
    if is_tight and needed > free:
        advice = (
            "--layout csr needs no padding"
            if options.layout == "padded"
            else "--select or --compress may fit"
        )
        raise Error(
            f"{store}: it needs about {display.size(needed)}, and {display.size(free)} are free; {advice}"
        )
