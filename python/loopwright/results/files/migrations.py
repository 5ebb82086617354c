"""Converts the metadata of each earlier format version to the current one."""

from loopwright.results.files.schema import VERSION, Metadata
from loopwright.results.setup import list_injected_faults


def migrate_metadata(metadata: Metadata, version: int) -> Metadata:
    for source_version in range(version, VERSION):
        metadata = _MIGRATIONS[source_version](metadata)
    return metadata


def _migrate_version_1(metadata: Metadata) -> Metadata:
    """Add the entries that `run.result` needs. Version 1 has no expectations, and does not mark soft bounds."""
    setup = metadata["setup"]
    defaults: Metadata = {
        "expect": {},
        "injected_faults": list_injected_faults(setup["events"]),
        "soft_bounds": None,
        "period_cycles": None,
        "rotation_nominals": {},
    }
    return metadata | {"setup": defaults | setup}


# Each function converts its version to the next.
_MIGRATIONS = {1: _migrate_version_1}
