"""Finds the user's own modules, which nodes do not have, and notices when they change."""

import contextlib
import dis
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import FunctionType

from ._requests import codes_in

# These travel anyway.
RUNTIME = ("sapwood_worker", "cloudpickle", "sapwood")
# A package with more is not sent, and a larger file is sent only if it is source.
_PACKAGE_FILES_MAX = 5000
_PACKAGE_BYTES_MAX = 50_000_000
_DATA_BYTES_MAX = 1_000_000
# Looking for edits takes at most one part in this many of the time, and happens at least once a second.
_LOOK_SHARE = 50
_CODES_MAX = 4096
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))", re.MULTILINE)
_STANDARD = os.path.dirname(os.__file__) + os.sep


def _is_own(path: str) -> bool:
    return not path.startswith(_STANDARD) and "/site-packages/" not in path and "/dist-packages/" not in path


def _spec(name: str) -> ModuleSpec | None:
    try:
        return None if name in RUNTIME or name.startswith("__") else importlib.util.find_spec(name)
    except (ImportError, ValueError, AttributeError):
        return None


def _imports(source: bytes) -> Iterator[str]:
    for single, several in _IMPORT.findall(source):
        yield from (name.decode() for name in re.findall(rb"(?:^|,)\s*(\w+)", single or several))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


def package_files(name: str, folder: str, with_data: bool) -> dict[str, str] | None:
    """From the path on a node to the path here. None if it is compiled or too large, and so must be installed."""
    files, size = {}, 0
    for below, folders, names in os.walk(folder):
        folders[:] = [it for it in folders if it != "__pycache__" and not it.startswith(".")]
        for path in (os.path.join(below, it) for it in names if not it.startswith(".")):
            own_size = os.path.getsize(path) if os.path.isfile(path) else None
            if own_size is not None and (path.endswith(".py") or with_data and own_size <= _DATA_BYTES_MAX):
                files[os.path.join(name, os.path.relpath(path, folder))] = path
                size += own_size
            if (
                path.endswith(EXTENSION_SUFFIXES[0])
                or len(files) > _PACKAGE_FILES_MAX
                or size > _PACKAGE_BYTES_MAX
            ):
                return None
    return files


class OwnModules:
    def __init__(self) -> None:
        # By their paths on a node.
        self.files: dict[str, bytes] = {}
        # Where those that are not sent lie here.
        self.paths: list[str] = []
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._loaded = 0
        self._named: set[str] = set()
        self._codes: set[object] = set()
        self._next_look = 0.0

    def refresh(self, function: object) -> bool:
        """Returns whether `files` or `paths` have changed."""
        is_due = len(sys.modules) != self._loaded
        if isinstance(function, FunctionType) and function.__code__ not in self._codes:
            self._codes = self._codes if len(self._codes) < _CODES_MAX else set()
            self._codes.add(function.__code__)
            steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
            names = {step.argval.partition(".")[0] for step in steps if step.opname == "IMPORT_NAME"}
            is_due, self._named, self._next_look = is_due or not names <= self._named, self._named | names, 0
        if not is_due and time.monotonic() >= self._next_look:
            began = time.thread_time()
            is_due = any(_stamp(path) != stamp for path, stamp in self._stamps.items())
            self._next_look = time.monotonic() + min(1, _LOOK_SHARE * (time.thread_time() - began))
        if not is_due:
            return False
        before = self.files, self.paths
        self._read()
        return (self.files, self.paths) != before

    def _read(self) -> None:
        self._loaded, self._stamps, self.files, self.paths = len(sys.modules), {}, {}, []
        wanted = self._named | {name for name in sys.modules.copy() if "." not in name}
        with (
            contextlib.suppress(OSError),
            open(getattr(sys.modules["__main__"], "__file__", None) or "", "rb") as main,
        ):
            wanted.update(_imports(main.read()))
        # Modules that are imported only inside functions are followed too.
        queue = sorted(wanted)
        for name in queue:
            for there, here in sorted(self._files_of(name).items()):
                stamp = _stamp(here)
                with contextlib.suppress(OSError), open(here, "rb") as file:
                    self.files[there] = file.read()
                if here.endswith(".py"):
                    self._stamps[here] = stamp
                    queue += sorted(more := set(_imports(self.files.get(there, b""))) - wanted)
                    wanted |= more

    def _files_of(self, name: str) -> dict[str, str]:
        spec = None if name in sys.stdlib_module_names else _spec(name)
        if spec is None:
            return {}
        if spec.submodule_search_locations is None:
            is_own = spec.has_location and spec.origin and _is_own(spec.origin)
            return {name + os.path.splitext(spec.origin)[1]: spec.origin} if is_own and spec.origin else {}
        files: dict[str, str] = {}
        for folder in filter(_is_own, (os.path.join(it, "") for it in spec.submodule_search_locations)):
            found = package_files(name, folder, with_data=spec.has_location)
            self.paths += [os.path.dirname(os.path.dirname(folder))] * (found is None)
            files |= found or {}
        return files
