"""Assembles a design's C from its parts, prefixes its symbols, and hashes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from loopwright.codegen.design_hash import compute_design_hash
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, StepCycles
from loopwright.codegen.mpc.law import generate_mpc_code
from loopwright.codegen.output.directory import write_library
from loopwright.codegen.parts.application import generate_design_header
from loopwright.codegen.parts.camera import generate_camera_code
from loopwright.codegen.parts.control_loop import generate_control_loop
from loopwright.codegen.parts.estimator import generate_estimator
from loopwright.codegen.parts.law import generate_law_code
from loopwright.codegen.parts.monitor import generate_monitor
from loopwright.codegen.parts.origin import generate_origin_api, generate_origin_code
from loopwright.codegen.parts.public_header import generate_public_header
from loopwright.codegen.parts.supervisor import generate_supervision
from loopwright.codegen.precision import check_precision
from loopwright.control.law import Law
from loopwright.control.mpc.specification import MPC
from loopwright.design.saved_tuning import warn_if_untuned
from loopwright.design.specification import Design, check_design
from loopwright.files import validate_path
from loopwright.protocol import Fault, Mode, Status

_PUBLIC_HEADERS = ("lw_controller.h", "lw_camera.h", "lw_sizes.h")
_PUBLIC_SIZES = {
    *("MEASUREMENTS", "INPUTS", "REFERENCES", "PARAMETERS", "ESTIMATES", "TUNABLES", "PREVIEW", "ODOMETERS"),
    *("PIXELS", "IMAGE_ROWS", "SEEN"),
}
_INTERNAL_NOTICE = "/* Internal to the library. Its public API is in {}_controller.h. */\n"
# The C type, the prefix of its members, and the members.
_ENUMS = (("status", "", Status), ("mode", "MODE_", Mode), ("fault", "FAULT_", Fault))


class _GeneratedCode(NamedTuple):
    hash: int
    files: Mapping[str, str]
    cycles: StepCycles | None


# Designs compare by content. A value must not refer to its key, or neither would be collected.
_cache: WeakKeyDictionary[Design, _GeneratedCode] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """The generated C of a design, as `generate` returns it.

    Attributes
    ----------
    design : Design
        The source.
    hash : int
        The 64-bit design hash. It covers the code without its comments, and the signals' names and units.
    files : mapping of str to str
        The text of each file, by relative path.
    cycles : StepCycles or None
        Estimated bounds on a step's cycles on a Cortex-M4F. The acados back end has none.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> bundle = lw.generate(lw.Design(pid, name="motor"))
    >>> "motor_controller.h" in bundle.files
    True
    """

    design: Design
    hash: int
    files: Mapping[str, str]
    cycles: StepCycles | None

    @property
    def name(self) -> str:
        """The design's name, which prefixes every file and symbol."""
        return self.design.name

    def write(self, directory: str | Path) -> Path:
        """Write the files to `directory`, remove those of an earlier bundle there, and return its path.

        No other file is changed.
        """
        return write_library(validate_path(directory), self.files)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A process that receives a bundle does not generate its design again."""
        vars(self).update(state)
        _cache[self.design] = _GeneratedCode(self.hash, dict(self.files), self.cycles)

    def __repr__(self) -> str:
        return f"Bundle({self.name!r}, hash {self.hash:016x}, {len(self.files)} files)"


def generate(design: Design) -> Bundle:
    """Generate the C11 library of a design. Equal designs give the same bytes.

    Parameters
    ----------
    design : Design
        The controller, with its estimator and supervisor.

    Returns
    -------
    Bundle
        The files, in memory. `Bundle.write` saves them.

    Raises
    ------
    DesignError
        If the design cannot be compiled, or its equations lose their accuracy in float32.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> lw.generate(lw.Design(pid, name="motor")).name
    'motor'
    """
    check_design(design)
    warn_if_untuned(design)
    code = _cache.get(design)
    if code is None:
        code = _assemble_library(design)
        check_precision(design)
        code = _cache[design] = code if design.is_optimised else _disable_optimisation(code, design.name)
    return Bundle(design, *code)


def create_unoptimised_design(design: Design) -> Design:
    """Return `design` for an unoptimised build, which gives the same bits, compiles faster and runs slower."""
    bundle = generate(design)
    unoptimised = design.without_optimisation()
    code = _GeneratedCode(bundle.hash, bundle.files, bundle.cycles)
    _cache.setdefault(unoptimised, _disable_optimisation(code, design.name))
    return unoptimised


def _disable_optimisation(code: _GeneratedCode, name: str) -> _GeneratedCode:
    cmake = code.files["CMakeLists.txt"] + c_syntax.render_template("unoptimised.cmake", prefix=name.upper())
    return code._replace(files={**code.files, "CMakeLists.txt": cmake})


def _assemble_library(design: Design) -> _GeneratedCode:
    networks = NetworkLibrary()
    parts = _generate_control(design, networks)
    supervision = [generate_supervision(design, networks)]
    if design.supervisor:
        supervision.append(generate_monitor(design, design.supervisor, networks))
    parts += [*supervision, generate_origin_api(design)]
    if design.camera:
        parts.append(generate_camera_code(design, design.camera, networks))
    if design.fallback:
        parts.append(_generate_fallback(design.fallback, design.name))
    # A tuning's budget has no slack, so it must give the solver the same work under any supervisor.
    unbudgeted_cycles = sum(part.cycles for part in supervision) if design.tuned else 0.0
    library = _merge_parts(parts, networks, unbudgeted_cycles)
    # The hash covers the application's constants too, but not the design's name.
    application = {"lw_design.h": generate_design_header(design, "design", "")}
    digest = compute_design_hash(design, library.files | library.verbatim | application, library.sizes)
    banner = f"Generated by Loopwright from design {digest}. Regenerate to change."
    public_header = {"lw_controller.h": generate_public_header(design, banner, digest)}
    files = _apply_prefix(library.files | public_header, library.sizes, design.name, design.name) | library.verbatim
    sources = [name for name in files if name.endswith(".c") and "/" not in name]
    files["CMakeLists.txt"] = c_syntax.render_template(
        "CMakeLists.txt", banner=banner, name=design.name, sources=sources, cmake=library.cmake
    )
    files["firmware/lw_design.h"] = generate_design_header(design, design.name, banner)
    return _GeneratedCode(int(digest, 16), files, library.bounds)


def _generate_control(design: Design, networks: NetworkLibrary) -> list[Part]:
    parts = [generate_control_loop(design, networks), *_generate_law(design, networks)]
    parts.append(generate_origin_code(design, networks))
    if design.filter:
        parts.append(generate_estimator(design.filter, networks))
    return parts


def _generate_law(design: Design, networks: NetworkLibrary) -> list[Part]:
    controller = design.controller
    if isinstance(controller, Law):
        return [generate_law_code(controller, networks)]
    assert isinstance(controller, MPC)
    return generate_mpc_code(controller, networks, design.name)


def _generate_fallback(fallback: Design, library_name: str) -> Part:
    """Return the fallback's estimator and law, as files of the design's library with the fallback's prefix."""
    networks = NetworkLibrary()
    control = _merge_parts(_generate_control(fallback, networks), networks)
    return Part({}, verbatim=_apply_prefix(control.files, control.sizes, fallback.name, library_name))


def _merge_parts(parts: list[Part], networks: NetworkLibrary, unbudgeted_cycles: float = 0.0) -> Part:
    fixed_cycles = sum(part.cycles for part in parts)
    sizes = {name: size for part in parts for name, size in part.sizes.items()}
    sizes["FIXED_CYCLES"] = (f"{fixed_cycles - unbudgeted_cycles:.0f}.0f", "budgeted cycles outside the solver")
    bounds = next((part.bounds for part in parts if part.bounds), None)
    return Part(
        files={name: text for part in parts for name, text in part.files.items()} | networks.generate_files(),
        sizes=sizes,
        verbatim={name: text for part in parts for name, text in part.verbatim.items()},
        cmake="".join(part.cmake for part in parts),
        bounds=bounds and bounds.add_cycles(fixed_cycles, unbudgeted_cycles),
    )


def _apply_prefix(files: dict[str, str], sizes: Mapping[str, object], prefix: str, library_name: str) -> dict[str, str]:
    """Add the header of `sizes`, and start each symbol and file with `prefix`, so that designs can link together."""

    def replace_prefix(text: str) -> str:
        return re.sub(r"\bLW_", f"{prefix.upper()}_", re.sub(r"\blw_", f"{prefix}_", text))

    files = files | {
        "lw_sizes.h": c_syntax.render_template("lw_sizes.h", sizes=sizes, public_sizes=_PUBLIC_SIZES, enums=_ENUMS)
    }
    prefixed = {}
    for name, text in sorted(files.items()):
        is_public = name in _PUBLIC_HEADERS and prefix == library_name
        notice = "" if is_public else _INTERNAL_NOTICE.format(library_name)
        prefixed[replace_prefix(name)] = notice + replace_prefix(text)
    return prefixed
