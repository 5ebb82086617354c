"""Runs a user's design file, applies its tuning, and reports an error with its line in that file."""

from __future__ import annotations

import runpy
import traceback
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import loopwright as lw
from loopwright.errors import DesignError, LoopwrightError, suggest_name
from loopwright.examples import EXAMPLES
from loopwright.files import FilePath, validate_path
from loopwright.progress import print_status
from loopwright.sibling_modules import SiblingModules

if TYPE_CHECKING:
    from loopwright.tuning.settings import Tuning

_MODULE_NAME = "loopwright_design"


@dataclass(frozen=True)
class DesignFile:
    """A design file that has run. `namespace` has its top-level variables."""

    path: Path
    namespace: dict[str, Any]

    def get_design(self, backend: str | None = None, tuned: bool = True) -> lw.Design:
        """Return the design, with the tuning that `tune` saved if there is one and the back end is native."""
        design: lw.Design = self._get_variable("design", lw.Design, "lw.Design(controller=lw.MPC(...))")
        if backend not in (None, design.controller.backend):
            design = design.with_backend(str(backend))
        if not tuned:
            # This equal design belongs to no module, so it raises no UntunedWarning.
            return lw.Design.from_lowered(design.lowered)
        if design.controller.backend != "native" or not self.tuning_path.is_file():
            return design
        print_status(f"Applying {self.tuning_path}.")
        tuning = lw.load_tuning(self.tuning_path)
        try:
            if not tuning.specification:
                self._check_version_1_tuning(tuning, design)
            return tuning.apply(design)
        except DesignError as error:
            raise DesignError(f"{self.tuning_path}: {error}") from None

    def _check_version_1_tuning(self, tuning: Tuning, design: lw.Design) -> None:
        """That format does not record the design, so only the modification times show which was written last."""
        options = ", ".join(tuning.find_overridden_options(design))
        is_design_newer = self.path.stat().st_mtime_ns >= self.tuning_path.stat().st_mtime_ns
        if options and is_design_newer:
            raise DesignError(
                f"This tuning is older than {self.path}, and would override its {options}. "
                "Run tune again, or delete the tuning's file."
            )
        if options:
            print_status(f"It overrides the design's {options}.")
        print_status(
            "It has format version 1, which cannot detect every edit of the design. Run tune again to update it."
        )

    @property
    def tuning_path(self) -> Path:
        from loopwright.design.saved_tuning import get_tuning_path

        return get_tuning_path(self.path)

    def get_scenarios(self) -> list[lw.Scenario]:
        """Return the file's list `scenarios`, or else its one `scenario`."""
        if "scenarios" not in self.namespace:
            return [self.get_scenario()]
        return list(self._get_variable("scenarios", list, "[lw.Scenario(...), ...]"))

    def get_scenario(self) -> lw.Scenario:
        scenario: lw.Scenario = self._get_variable("scenario", lw.Scenario, "lw.Scenario(plant, duration=...)")
        return scenario

    def get_campaign(self) -> lw.Campaign:
        """Return the campaign. If it uses the file's `design`, that is tuned as in every other command."""
        campaign: lw.Campaign = self._get_variable("campaign", lw.Campaign, "lw.Campaign(design, scenario, vary=...)")
        return campaign.with_design(self.get_design()) if campaign.design is self.namespace.get("design") else campaign

    def _get_variable(self, name: str, expected_type: type, example: str) -> Any:
        if not isinstance(self.namespace.get(name), expected_type):
            actual = (
                f"its `{name}` is a {type(self.namespace[name]).__name__}" if name in self.namespace else "it has none"
            )
            raise DesignError(f"{self.path} must define `{name} = {example}` at the top level, but {actual}.")
        return self.namespace[name]


def load_design(source: FilePath | ModuleType, *, tuned: bool = True) -> lw.Design:
    """Return the `design` of a design file as the commands build it.

    Parameters
    ----------
    source : path, module or str
        The file's path, the module that importing it gave, or the name of an example.
    tuned : bool, default True
        Whether to apply the tuning that `tune` saved beside the file, if there is one.

    Returns
    -------
    Design

    Examples
    --------
    >>> lw.load_design("dc_motor", tuned=False).name
    'dc_motor'
    """
    return load_design_file(source).get_design(tuned=tuned)


def load_design_file(source: FilePath | ModuleType) -> DesignFile:
    """Run a design file. `source` names an example only if there is no such file."""
    if isinstance(source, ModuleType):
        return DesignFile(Path(getattr(source, "__file__", source.__name__)), vars(source))
    path = validate_path(source)
    if not path.is_file():
        if str(source) not in EXAMPLES:
            file_names = [file.name for file in path.parent.glob("*.py")]
            advice = suggest_name(path.name, [*sorted(file_names), *EXAMPLES])
            raise DesignError(f"{source} is neither a design file nor an example. {advice}")
        path = EXAMPLES[str(source)]
    elif path.suffix.lower() != ".py":
        raise DesignError(f"{path} is no design file: that is Python, ending in .py. `loopwright new` writes one.")
    try:
        return DesignFile(path, _run_file(path))
    except SyntaxError as error:
        if not _is_source_text(Path(error.filename or path)):
            raise DesignError(f"{error.filename or path} is not UTF-8 text. Save it as UTF-8.") from None
        location = f"{error.filename or path}, line {error.lineno or 1}"
        excerpt = f"\n    {error.text.strip():.120}" if error.text and error.text.strip().isprintable() else ""
        raise DesignError(f"{location}: this is not valid Python: {error.msg}{excerpt}") from None
    except SystemExit as error:
        raise DesignError("A design file must not exit. Put that under `if __name__ == '__main__':`.") from error


def _is_source_text(path: Path) -> bool:
    """Whether Python can decode the file. Code that has no file, such as a string passed to `exec`, counts as text."""
    try:
        return not path.is_file() or "\0" not in decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        return False


def _run_file(path: Path) -> dict[str, Any]:
    if path in EXAMPLES.values():
        return runpy.run_path(str(path), run_name=_MODULE_NAME)
    siblings = SiblingModules(path.absolute().parent)
    siblings.publish_directory()
    with siblings.activate():
        return runpy.run_path(str(path), {"__builtins__": siblings.builtins}, _MODULE_NAME)


def format_error_with_line(error: BaseException) -> str | None:
    """Return the error's message after the innermost line of the user's code that led to it, if any did."""
    frames: list[tuple[FrameType, int]] = []
    cause: BaseException | None = error
    while cause is not None:
        frames += traceback.walk_tb(cause.__traceback__)
        cause = cause.__cause__
    files = [frame.f_code.co_filename for frame, _ in frames if frame.f_globals.get("__name__") == _MODULE_NAME]
    if not files:
        return None
    directory = Path(files[0]).absolute().parent
    # Code without a file, such as <frozen runpy>, would seem to be in the current directory.
    user_frames = [
        frame
        for frame in traceback.StackSummary.extract(frames)
        if not frame.filename.startswith("<") and Path(frame.filename).absolute().parent == directory
    ]
    innermost = user_frames[-1]
    message = str(error) if isinstance(error, LoopwrightError) else f"{type(error).__name__}: {error}"
    return f"{innermost.filename}, line {innermost.lineno}: {message}\n    {innermost.line}"
