"""Have JLD2.jl save what the Julia package restores from a store."""

from pathlib import Path

from reshape_store.columns.records import Keyed, Record
from reshape_store.exporting.job import Job
from reshape_store.exporting.stand_ins import stand_ins
from reshape_store.julia_check.session import julia_process


def write_jld2(tree: Record | Keyed, path: Path, job: Job) -> None:
    store = job.store.local
    assert store
    with julia_process(store, "exporting to .jld2") as call:
        call("load_restored_packages")
        for each in stand_ins(tree):
            call("define_stand_in", *each)
        job.warnings += call("save_restored", str(store), str(path)).splitlines()
