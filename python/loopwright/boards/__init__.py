"""The built-in boards, and those in the directories that LOOPWRIGHT_BOARDS lists."""

import os
from pathlib import Path

from loopwright.boards.board import Board, Chip
from loopwright.boards.description import BUILT_IN_DIRECTORY, read_description
from loopwright.errors import DesignError, suggest_name

__all__ = ["BOARDS", "DEFAULT_BAUD", "DEFAULT_BOARD", "Board", "Chip", "find_board"]

BOARDS = {path.stem: read_description(path) for path in sorted(BUILT_IN_DIRECTORY.glob("*.json"))}
DEFAULT_BOARD = "stm32f405"
DEFAULT_BAUD = 115200


def find_board(board: str | Path | Board) -> Board:
    """Return the board with this name, or with this path to its description. A Board is returned unchanged."""
    if isinstance(board, Board):
        return board
    name = str(board).lower()
    if name.endswith(".json"):
        return read_description(Path(board))
    user_directories = filter(None, os.environ.get("LOOPWRIGHT_BOARDS", "").split(os.pathsep))
    user_paths = {path.stem: path for directory in user_directories for path in Path(directory).glob("*.json")}
    if name in user_paths:
        return read_description(user_paths[name])
    if name not in BOARDS:
        raise DesignError(f"There is no board {board!r}. {suggest_name(board, [*BOARDS, *user_paths])}")
    return BOARDS[name]
