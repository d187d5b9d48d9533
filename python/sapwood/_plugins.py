"""Makes joblib know the backend, without the cost of importing it in programs that do not use it."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


def _register(parallel: ModuleType) -> None:
    parallel.EXTERNAL_BACKENDS["sapwood"] = lambda: import_module("sapwood._joblib").register()


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "joblib.parallel" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def register_with_joblib() -> None:
    if parallel := sys.modules.get("joblib.parallel"):
        _register(parallel)
    else:
        sys.meta_path.insert(0, _Finder())
