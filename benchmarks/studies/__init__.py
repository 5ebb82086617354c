"""End-to-end studies on real or published problems. Each module has `run(data: Path | None) -> dict`."""

from pathlib import Path

from loopwright.errors import DataError


def find_data_file(data: Path | None, name: str) -> Path:
    """Return the path of a measured data set. These are not redistributable, so the user supplies their directory."""
    if data is None or not (data / name).is_file():
        raise DataError(f"This study needs {name}. Pass its directory as --data; see docs/performance.md.")
    return data / name
