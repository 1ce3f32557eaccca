"""Refuse a conversion before it starts, if it cannot fit its disk or its memory."""

import dataclasses
import shutil
from pathlib import Path

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.pipeline.identity import identify_source, is_store_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.detect import is_headerless
from reshape_store.sources.session import Session
from reshape_store.spelling import option

# Making a plan takes a moment, so it is skipped where there is this many times the source's size to spare.
_AMPLE = 20


def preflight(source: Location, store: Path, options: Options, session: Session, *, check_disk: bool) -> int:
    """Raise if the conversion cannot fit.

    Returns how many objects take a read each, because they lie out of order over more than fits in memory.
    """
    size = identify_source(source).size
    try:
        total, _, free = shutil.disk_usage(store.parent)
    except OSError:
        return 0  # Writing will name the cause.
    is_padded = options.layout == "padded"
    is_tight = check_disk and total > 0 and (free < _AMPLE * size or is_padded) and options.compress == "none"
    # On a network, the plan also tells whether rows lie so far out of order that staging the source pays.
    may_need_staging = size >= session.budget.work_memory and source.mount().kind == "network"
    is_small = size < session.budget.memory // _AMPLE and not may_need_staging
    if not is_tight and (
        is_small or is_store_source(source) or is_headerless(source, options.format_options)
    ):
        return 0
    from reshape_store.analysis.planning import as_json, plan_of

    # Planning refuses what would not fit in memory, just as the conversion would.
    plan = plan_of(source, dataclasses.replace(options, skip_unreadable=True), session, takes_census=False)
    if is_tight and (needed := as_json(plan)["bytes"]) > free:
        smaller = f"{option('select')} or {option('compress')} may fit"
        raise Error(
            f"it needs about {display.size(needed)}, and {display.size(free)} are free",
            file=store,
            hint=f"{option('layout', 'csr')} needs no padding" if is_padded else smaller,
        )
    return sum(each.objects for each in plan.variables if each.scatter > session.budget.work_memory)
