"""Find the Julia package ReshapeStore."""

from pathlib import Path


def package_folder() -> Path:
    """The package's folder. A wheel has it inside the Python package, and a checkout beside it."""
    root = Path(__file__).resolve().parent.parent
    return root / "julia" if (root / "julia").is_dir() else root.parent / "julia"
