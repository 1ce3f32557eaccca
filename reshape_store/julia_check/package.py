"""Where the Julia package is."""

from pathlib import Path


def package_folder() -> Path:
    """A wheel has it inside this package, and a checkout beside it."""
    ours = Path(__file__).resolve().parent.parent
    return ours / "julia" if (ours / "julia").is_dir() else ours.parent / "julia"
