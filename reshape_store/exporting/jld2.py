"""Have JLD2.jl save what the Julia package restores from a store."""

from pathlib import Path

from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Node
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
    if any(map(_loses_levels, (tree, *tree.objects.values()))):
        job.warnings.append("categories are saved as their labels, without their list and its order")


def _loses_levels(node: Node) -> bool:
    """Whether it holds categories that had none of Julia's types for them, and so are restored as labels."""
    if any(name in node.source_type for name in ("CategoricalArray", "CategoricalValue", "PooledArray")):
        return False
    children = (each for each in node.children().values() if isinstance(each, Node))
    return isinstance(node, Categorical) or any(map(_loses_levels, children))
