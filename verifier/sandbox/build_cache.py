"""Passes what a run has compiled, such as extensions and kernels, on to the next run."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

CACHE_VARIABLES = (
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "CCACHE_DIR",
)
USUAL_CACHES = re.compile(
    r"/(torch_extensions|torchinductor_[^/]*|\.triton|\.nv|\.cupy|\.cache/torch/kernels|site-packages/.*/__pycache__)/"
)
BUILT_BY_NINJA = re.compile(r"\.ninja_(log|deps)|build\.ninja|main\.cpp|cuda\.cu|.*\.(o|so|d)")
LOCK = "lock"  # one that a killed build has left would hold up the next for ever


class BuildCache:
    def __init__(self, store: Path, environment: Mapping[str, str]) -> None:
        named = (environment.get(name, "") for name in CACHE_VARIABLES)
        self.store, self.caches = store, tuple(f"{os.path.realpath(path)}/" for path in named if os.path.isabs(path))
        self.kept: list[Path] = []  # each is stored under its index
        self.sources: Mapping[Path, bytes | None] = {}

    def restore(self, files: Mapping[Path, bytes | None], place: Callable[[Path], Path | None]) -> None:
        """Builds go by times, and would not notice that a C++ file has gone back to its older version."""
        sources = {path: data for path, data in files.items() if path.suffix not in (".py", ".ipynb")}
        for index, path in enumerate(self.kept if sources == self.sources else ()):
            target = None if path in files else place(path)
            if target and target.parent.resolve() == target.parent:  # a link could lead to the user's files
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(self.store / str(index), target)
        self.kept, self.sources = [], sources

    def keep(self, trees: Mapping[Path, Path]) -> None:
        """`trees` hold the run's changes, by the path that they were meant for."""
        self.store.mkdir(exist_ok=True)
        for path, file in (found for top, tree in trees.items() for found in self._products(top, tree)):
            os.replace(file, self.store / str(len(self.kept)))
            self.kept.append(path)

    def _products(self, top: Path, tree: Path) -> Iterator[tuple[Path, Path]]:
        for folder, _, names in os.walk(tree):
            meant = os.path.join(top, folder[len(str(tree)) + 1 :], "")
            is_cache, is_build = meant.startswith(self.caches) or USUAL_CACHES.search(meant), ".ninja_log" in names
            for name in names if is_cache or is_build else ():
                file = Path(folder, name)
                if (is_cache or BUILT_BY_NINJA.fullmatch(name)) and name != LOCK and stat.S_ISREG(file.lstat().st_mode):
                    yield Path(meant, name), file
