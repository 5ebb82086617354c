"""Reads measured logs from text, spreadsheet, MATLAB and ULog files."""

from loopwright.logs.log import Log
from loopwright.logs.sources import read_log

__all__ = ["Log", "read_log"]
