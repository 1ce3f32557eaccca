"""Times are stored in UTC. Their zone is part of the name of their type, as it is in pandas."""

import re


def zoned_type(unit: str, zone: str) -> str:
    """The `source_type` of times in a zone, such as `Europe/Paris` or `UTC+02:00`."""
    return f"datetime64[{unit}, {zone}]"


def zone_in(source_type: str) -> str | None:
    """The time zone that a type names. Such a type must be kept, since nothing else records the zone."""
    found = re.fullmatch(r"datetime64\[\w+, (.+)\]", source_type)
    return found[1] if found else None
