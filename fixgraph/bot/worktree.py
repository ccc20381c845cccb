"""A temporary worktree of the base branch, in which the checkout's data and environments are found too."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fixgraph.bot.git import Git
from fixgraph.errors import FixgraphError
from verifier.sandbox.folders import is_environment
from verifier.sandbox.keeper import Keeper

PREFIX = "fixgraph-pr-"
SUBMODULE = "160000"  # its mode in a tree


@dataclass(frozen=True)
class Worktree:
    checkout: Path  # the user's
    git: Git

    @property
    def top(self) -> Path:
        return self.git.folder

    def fill(self, commit: str) -> None:
        self.git("checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", commit)
        for name in self._not_in_git():
            _link(self.top / name, self.checkout / name, self.top)
        with contextlib.suppress(PermissionError):  # for paths such as ../data
            for neighbour in set(self.checkout.parent.iterdir()) - {self.checkout, self.top.parent}:
                (self.top.parent / neighbour.name).symlink_to(neighbour)

    def _not_in_git(self) -> Iterator[str]:
        """Ignored files, environments, and submodules, which a new worktree leaves empty."""
        git = replace(self.git, folder=self.checkout)
        others = "ls-files", "-z", "--others", "--exclude-standard", "--directory"
        yield from git(*others, "--ignored").split("\0")[:-1]
        yield from (name for name in git(*others).split("\0")[:-1] if is_environment(self.checkout / name))
        for name, pinned in self._submodules().items():
            if self._is_checked_out(name):
                inner = Git(self.checkout / name)
                if inner("rev-parse", "HEAD") != pinned or inner("status", "--porcelain", "--untracked-files=no"):
                    raise FixgraphError(
                        f"the submodule {name} differs from {pinned[:12]}, which the base branch has. "
                        "Check that commit out in it, with no changes, as `git submodule update` does."
                    )
                yield name

    def _submodules(self) -> dict[str, str]:
        entries = (entry.partition("\t") for entry in self.git("ls-files", "-z", "--stage").split("\0"))
        return {name: about.split()[1] for about, _, name in entries if about.startswith(SUBMODULE)}

    def missing_submodules(self) -> list[str]:
        """The training may well do without them."""
        return [name for name in self._submodules() if not self._is_checked_out(name)]

    def _is_checked_out(self, submodule: str) -> bool:
        return (self.checkout / submodule / ".git").exists()

    def counterpart(self, path: Path) -> Path:
        """A path in the checkout, as it is here. What is only linked here keeps its own path."""
        if not path.is_relative_to(self.checkout):
            return path
        here = self.top / path.relative_to(self.checkout)
        is_linked = any(
            link.is_symlink() and link.readlink() == self.checkout / link.relative_to(self.top)
            for link in (here, *here.parents)
            if link.is_relative_to(self.top)
        )
        return path if is_linked else here

    def name(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()

    def tree_with(self, files: Mapping[Path, bytes]) -> str:
        """Writes the files, and gives the tree that git makes of them and the base."""
        tracked = set(self.git("ls-files", "-z").split("\0"))
        for path in files:
            if not (path.is_relative_to(self.top) and self.name(path) in tracked):
                raise FixgraphError(f"the fix edits {path}, which is no file of the base branch. Use `fixgraph apply`.")
            if self.git("check-attr", "filter", "--", self.name(path)).endswith(": filter: lfs"):
                raise FixgraphError(f"the fix edits {self.name(path)}, which is in Git LFS. Use `fixgraph apply`.")
        for path, data in files.items():
            path.write_bytes(data)
        self.git("update-index", "--", *map(self.name, files))
        return self.git("write-tree")


def _link(here: Path, real: Path, top: Path) -> None:
    """The base's own files win. Nothing is made through a link, which may lead into the checkout."""
    if real.name == "__pycache__" or any(p.is_symlink() for p in (here, *here.parents) if p.is_relative_to(top)):
        return
    if here.is_dir() and real.is_dir() and not any(here.iterdir()):
        here.rmdir()
    if here.is_dir() and real.is_dir():
        for entry in real.iterdir():
            _link(here / entry.name, entry, top)
    elif not here.exists():
        with contextlib.suppress(FileExistsError, NotADirectoryError):  # the base has a file in a folder's place
            here.parent.mkdir(parents=True, exist_ok=True)
            here.symlink_to(real)


def checkout_around(path: Path) -> Path:
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    answer = Git(folder).attempt("rev-parse", "--show-toplevel")
    if answer.failed:
        raise FixgraphError(f"{path} is in no git checkout that can be used: {answer.errors}")
    return Path(answer.output.removesuffix("\n"))


@contextlib.contextmanager
def temporary_worktree(git: Git) -> Iterator[Worktree]:
    """Empty at first. It has the checkout's name, by which the code may import itself."""
    try:
        with scratch_folder() as folder:
            top = folder / git.folder.name
            git("worktree", "add", "--quiet", "--detach", "--no-checkout", str(top), "HEAD")
            yield Worktree(git.folder, replace(git, folder=top))
    finally:
        _forget_those_that_are_gone(git)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """The keeper removes it however fixgraph ends."""
    with contextlib.closing(Keeper()) as keeper:
        yield Path(keeper.ask("folder", parent=None, prefix=PREFIX))


def _forget_those_that_are_gone(git: Git) -> None:
    """Unregisters fixgraph's deleted worktrees. `git worktree prune` would also drop the user's on an absent disk."""
    for line in git("worktree", "list", "--porcelain").splitlines():
        top = Path(line.removeprefix("worktree "))
        if line.startswith("worktree ") and top.parent.name.startswith(PREFIX) and not top.exists():
            git.attempt("worktree", "remove", "--force", str(top))
