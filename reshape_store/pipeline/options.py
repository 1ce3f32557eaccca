"""The choices that decide what a store holds. A store records them, so that `verify` can make them again."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from reshape_store.build.builders import Layout
from reshape_store.errors import Error
from reshape_store.sources.format_options import FormatOptions
from reshape_store.spelling import option_name
from reshape_store.store.values import decode, encode

LAYOUTS = ("auto", "csr", "padded")
COMPRESSIONS = ("none", "zstd")


@dataclass(frozen=True)
class Options:
    layout: Layout = "auto"
    fill: Any = None
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    compress: str = "none"
    skip_unreadable: bool = False
    transpose: tuple[str, ...] = ()
    format_options: FormatOptions = dataclasses.field(default_factory=FormatOptions, kw_only=True)

    def __post_init__(self) -> None:
        for name, value, known in (
            ("layout", self.layout, LAYOUTS),
            ("compress", self.compress, COMPRESSIONS),
        ):
            if value not in known:
                raise Error(f"{option_name(name)} is {value!r}, and must be one of {', '.join(known)}")
        if self.fill is not None and self.layout != "padded":
            raise Error("a fill applies only to the padded layout")
        if self.format_options.format == "edges" and self.layout == "auto":
            # A graph stays csr even if all its nodes have one degree.
            object.__setattr__(self, "layout", "csr")

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "format_options"}
        return {name: encode(value) for name, value in (own | self.format_options.given).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Options":
        known = {field.name for field in dataclasses.fields(cls)}
        values = {name: decode(value) for name, value in stored.items() if name in known}
        values = {name: tuple(each) if isinstance(each, list) else each for name, each in values.items()}
        format_options = {name: decode(stored[name]) for name in vars(FormatOptions()) if name in stored}
        return cls(**values, format_options=FormatOptions(**format_options))
