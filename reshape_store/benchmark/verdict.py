"""Decide whether to convert, stage, do both or neither, from what each costs and saves on a cold read."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal, NamedTuple

from reshape_store import display
from reshape_store.benchmark.trials import Estimate

Action = Literal["convert", "stage", "both", "neither"]

# A step is recommended only if it saves at least this fraction of a read.
_MIN_SAVING = 0.2
# No step is recommended for a user's file that is read in fewer seconds than this.
_MIN_READ_SECONDS = 0.05
# Converting is paid once; staging on every node, in every job.
_MAX_READS_TO_CONVERT = 100
_MAX_READS_TO_STAGE = 10


@dataclass(frozen=True)
class Case:
    """The inputs to the decision, for the whole variable. What could not be measured is None."""

    # What reads the source as it is.
    reader: str
    # With "waiting", only cold minus warm counts, because the reader's CPU time is not the real one's.
    basis: Literal["elapsed", "waiting"]
    source_shared: Estimate
    source_local: Estimate | None
    store_shared: Estimate | None
    store_local: Estimate | None
    # Seconds to "convert", to "stage" the source, and to "stage store".
    costs: dict[str, float]
    # Why staging cannot help, if that is known without timing it.
    no_staging: str | None = None
    is_synthetic: bool = False
    # Whether the source was seen to leave the cache before its cold reads.
    was_cold: bool = True


class Step(NamedTuple):
    cost: float
    saving: float
    # The reads after which the step pays off. None if the saving is too small, or within the spread.
    reads: int | None

    def pays_within(self, reads: int) -> bool:
        return self.reads is not None and self.reads <= reads

    def to_json(self) -> dict[str, Any]:
        return {
            "cost_s": round(self.cost, 6),
            "saves_s": round(self.saving, 6),
            "pays_after_reads": self.reads,
        }


def decide(case: Case) -> dict[str, Any]:
    def counted(estimate: Estimate) -> list[float]:
        return estimate.cold if case.basis == "elapsed" else estimate.waiting

    def step(cost: float, before: Estimate | None, after: Estimate | None) -> Step | None:
        if not (before and after):
            return None
        old, new = counted(before), counted(after)
        saving = median(old) - median(new)
        is_clear = saving > _MIN_SAVING * median(old) and max(new) < median(old) and median(new) < min(old)
        return Step(cost, saving, max(1, math.ceil(cost / saving)) if is_clear else None)

    baseline, cost = (
        case.source_shared,
        {name: case.costs.get(name, 0) for name in ("convert", "stage", "stage store")},
    )
    convert = step(cost["convert"], baseline, case.store_shared)
    stage = both = further = None
    if not case.no_staging:
        stage = step(cost["stage"], baseline, case.source_local)
        both = step(cost["convert"] + cost["stage store"], baseline, case.store_local)
        further = step(cost["stage store"], case.store_shared, case.store_local)
    is_quick = not case.is_synthetic and median(counted(baseline)) < _MIN_READ_SECONDS
    action = "neither" if is_quick else _best(convert, stage, both, further)
    summary = [_HEADLINES[action], _cause(case)]
    if is_quick:
        summary[-1] += " That is too little to be worth saving."
    if not case.was_cold:
        summary.append(
            "The source was not seen to leave this machine's cache, so a first read may wait far longer, "
            "and each step save more."
        )
    if convert:
        summary.append(_cost_and_saving("Converting", convert, case, is_once=True))
    if case.no_staging:
        summary.append(case.no_staging)
    if stage:
        summary.append(_cost_and_saving("Staging the file as it is", stage, case))
    if further:
        summary.append(_cost_and_saving("Staging the converted store", further, case))
    elif both:
        summary.append(_cost_and_saving("Converting straight to scratch", both, case))
    if case.basis == "waiting":
        summary.append(
            f"{case.reader}'s own time for each object is not counted. If a second, warm load is slow too, "
            "that is the cause, and converting cures it on any filesystem."
        )
    steps = {"convert": convert, "stage": stage, "both": both}
    return {
        "action": action,
        "basis": case.basis,
        "cold_s": round(median(baseline.cold), 6),
        "waiting_s": round(median(baseline.waiting), 6),
        **{name: each.to_json() if each else None for name, each in steps.items()},
        "summary": summary,
    }


_HEADLINES: dict[Action, str] = {
    "convert": "Convert.",
    "stage": "Stage the file as it is.",
    "both": "Convert, and stage the store.",
    "neither": "Neither convert nor stage.",
}


def _best(convert: Step | None, stage: Step | None, both: Step | None, further: Step | None) -> Action:
    if convert and convert.pays_within(_MAX_READS_TO_CONVERT):
        return "both" if further and further.pays_within(_MAX_READS_TO_STAGE) else "convert"
    paying: dict[Action, Step | None] = {"stage": stage, "both": both}
    gains = {
        action: _MAX_READS_TO_STAGE * step.saving - step.cost
        for action, step in paying.items()
        if step and step.pays_within(_MAX_READS_TO_STAGE)
    }
    return max(gains, key=gains.__getitem__, default="neither")


def _cause(case: Case) -> str:
    baseline = case.source_shared
    cold, warm, waiting = (
        display.duration(median(each)) for each in (baseline.cold, baseline.warm, baseline.waiting)
    )
    if case.basis == "waiting":
        return f"A cold read, made as {case.reader} makes it, waits {waiting} for the filesystem."
    if median(baseline.waiting) < _MIN_SAVING * median(baseline.cold):
        return (
            f"A cold read with {case.reader} takes {cold}, and one from the cache {warm}: "
            "the time goes to the reader's own work, not to the filesystem."
        )
    return (
        f"A cold read with {case.reader} takes {cold}: about {waiting} of waiting for the filesystem, "
        f"and {warm} that a read from the cache takes too."
    )


def _cost_and_saving(what: str, step: Step, case: Case, is_once: bool = False) -> str:
    cost = f"{what} costs {display.duration(step.cost)} {'once' if is_once else 'on each node'}"
    saved = "time" if case.basis == "elapsed" else "waiting"
    if step.reads is None:
        return f"{cost}, and saves no {saved} to speak of: it does not pay."
    max_reads = _MAX_READS_TO_CONVERT if is_once else _MAX_READS_TO_STAGE
    after = "after" if step.pays_within(max_reads) else "only after"
    saving = display.duration(step.saving) + (" of waiting" if case.basis == "waiting" else "")
    reads = display.counted(step.reads, "read")
    return f"{cost}, and saves {saving} on a cold read: it pays for itself {after} {reads}."
