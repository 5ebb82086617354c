"""Imports the modules beside a design file from their current source, separately for each load of that file."""

import builtins
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_RESERVED_NAMES = {"__main__", "loopwright", "loopwright_hil", *sys.stdlib_module_names}

# The entry that `SiblingModules.publish_directory` added to sys.path, if any.
_published_paths: list[str] = []


class SiblingModules:
    """The modules in `directory`, and in directories that the design file adds to `sys.path`.

    They are in `sys.modules` only while `activate` is in effect. They take precedence over the user's other modules,
    but never over the standard library or an installed package. Code that runs with `builtins` can import them later.
    """

    def __init__(self, directory: Path, added_paths: Sequence[str] = ()) -> None:
        self.builtins = vars(builtins) | {"__import__": self._import_module}
        self._directory = directory
        self._added_paths = list(added_paths)
        self._modules: dict[str, ModuleType] = {}
        # sys.path as it was before activation, or None while inactive.
        self._outer_paths: list[str] | None = None
        importlib.invalidate_caches()

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_worker_siblings, (self._directory, tuple(self._added_paths))

    def publish_directory(self) -> None:
        """Put the directory last on `sys.path`, in place of the previous design's, for imports in worker processes."""
        sys.path[:] = [entry for entry in sys.path if entry not in _published_paths]
        _published_paths[:] = [] if str(self._directory) in sys.path else [str(self._directory)]
        sys.path.extend(_published_paths)

    @contextmanager
    def activate(self) -> Iterator[None]:
        if self._outer_paths is not None:
            yield
            return
        self._outer_paths = outer_paths = list(sys.path)
        sys.path[:0] = self._added_paths
        shadowed_modules = self._remove_modules()
        outer_modules = dict(sys.modules)
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            removed_modules = self._remove_modules()
            self._modules = {name: module for name, module in removed_modules.items() if name not in outer_modules}
            sys.modules.update({name: outer_modules[name] for name in removed_modules.keys() & outer_modules.keys()})
            sys.modules.update(shadowed_modules)
            self._added_paths = self._get_added_paths()
            sys.path[:] = outer_paths
            self._outer_paths = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Implement the finder protocol of `sys.meta_path`."""
        if not self._is_sibling(name.partition(".")[0]):
            return None
        spec = PathFinder.find_spec(name, self._get_search_paths() if path is None else path)
        if spec and spec.submodule_search_locations:
            # A namespace package would otherwise look for its directories on sys.path again.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SiblingLoader(name, spec.loader.path, self)
        return spec

    def _import_module(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        """Replace `__import__`, for the import statements in functions that are called after the file was loaded."""
        # The name in a relative import can be empty or that of a submodule.
        is_relative = bool(arguments[3:] and arguments[3])
        if not is_relative and not self._is_sibling(name.partition(".")[0]):
            return builtins.__import__(name, *arguments, **keywords)
        with self.activate():
            return builtins.__import__(name, *arguments, **keywords)

    def _get_added_paths(self) -> list[str]:
        if self._outer_paths is None:
            return self._added_paths
        return [entry for entry in sys.path if entry not in self._outer_paths]

    def _get_search_paths(self) -> list[str]:
        return [*self._get_added_paths(), str(self._directory)]

    def _remove_modules(self) -> dict[str, ModuleType]:
        """Remove from `sys.modules`, and return, the modules that have a sibling's name."""
        module_names = list(sys.modules)
        sibling_names = set(filter(self._is_sibling, {name.partition(".")[0] for name in module_names}))
        return {name: sys.modules.pop(name) for name in module_names if name.partition(".")[0] in sibling_names}

    def _is_sibling(self, name: str) -> bool:
        spec = None if name in _RESERVED_NAMES else PathFinder.find_spec(name, self._get_search_paths())
        if spec is None:
            return False
        for entry in sys.path:
            other_spec = PathFinder.find_spec(name, [entry])
            # As in Python, a module anywhere takes precedence over a directory without __init__.py.
            if other_spec and ((other_spec.origin and not spec.origin) or any(Path(entry).glob("*.dist-info"))):
                return False
        return True


class _SiblingModule(ModuleType):
    """Pickled with its directory, since a campaign's worker could find another module of the same name."""

    def __reduce__(self) -> tuple[Any, ...]:
        assert isinstance(self.__loader__, _SiblingLoader)
        return _import_sibling, (self.__loader__.siblings, self.__name__)


class _SiblingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, siblings: SiblingModules) -> None:
        super().__init__(name, path)
        self.siblings = siblings

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = _SiblingModule(spec.name)
        vars(module)["__builtins__"] = self.siblings.builtins
        return module

    def get_code(self, fullname: str) -> CodeType:
        """Ignore cached bytecode, which misses an edit of the same size within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


@cache
def _get_worker_siblings(directory: Path, added_paths: tuple[str, ...]) -> SiblingModules:
    return SiblingModules(directory, added_paths)


def _import_sibling(siblings: SiblingModules, name: str) -> ModuleType:
    with siblings.activate():
        return importlib.import_module(name)
