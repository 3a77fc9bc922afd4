"""Where compiled code is kept, whom it is taken from, and when it is deleted.

Each edition of the code has one folder in each of Numba's usual places. Its name says nothing of where the package is
installed, so either can move.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from numba.core import config
from numba.misc.appdirs import AppDirs

from fastgd._base.forks import cached_property

_PACKAGE = next(path for path in Path(__file__).parents if path.exists()).stat()  # perhaps of a zip file
# Loading a cache runs its code. So it may be open only to those who could as well change the package, or this process.
_OWNERS = {0, _PACKAGE.st_uid, os.geteuid() if hasattr(os, "geteuid") else 0}
_SHARED = (stat.S_IWGRP | stat.S_IWOTH) & ~_PACKAGE.st_mode
# An empty file of this name in a folder says that this installation uses it.
_CLAIM = f"used-by-{hashlib.sha256(os.fsencode(__file__)).hexdigest()[:16]}"


def _is_private(path: Path) -> bool:
    status = path.stat()
    return status.st_uid in _OWNERS and not status.st_mode & _SHARED


def _is_trusted(folder: Path) -> bool:
    """Nor may just anyone swap it for another, which in a place like /tmp the sticky bit prevents."""
    mode = folder.parent.stat().st_mode
    return _is_private(folder) and bool(mode & stat.S_ISVTX or not mode & _SHARED & stat.S_IWOTH)


def protect(files: Iterable[Path]) -> None:
    """Against a umask that would make new files distrusted."""
    for path in files:
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_SHARED)


class Folders:
    def __init__(self, edition: str | None) -> None:
        self.edition = edition

    @cached_property
    def candidates(self) -> list[Path]:
        """Best first."""
        chosen = [config.CACHE_DIR] if config.CACHE_DIR else []
        places = *chosen, Path(__file__).with_name("__pycache__"), AppDirs("numba", appauthor=False).user_cache_dir
        return [Path(place, f"fastgd-{self.edition}").absolute() for place in places if self.edition]

    def holding(self, pattern: str) -> Path | None:
        """The first trusted folder that has such files. Those after the first writable one are not searched."""
        for folder in self.candidates:
            with contextlib.suppress(OSError):
                if _is_trusted(folder) and (files := list(folder.glob(pattern))) and all(map(_is_private, files)):
                    return folder
            if folder == self.writable:
                break
        return None

    @cached_property
    def writable(self) -> Path | None:
        """The first trusted folder that can be written. What this installation left there before is deleted."""
        for folder in self.candidates:
            with contextlib.suppress(OSError):
                folder.parent.mkdir(0o755, parents=True, exist_ok=True)
                folder.mkdir(0o755, exist_ok=True)
                if _is_trusted(folder):
                    tempfile.TemporaryFile(dir=folder).close()
                    (folder / _CLAIM).touch(0o644)
                    _prune(folder)
                    return folder
        return None


def _prune(current: Path) -> None:
    with contextlib.suppress(OSError):  # it may be another user's, or have just gone
        for claim in current.parent.glob(f"fastgd-*/{_CLAIM}"):
            if claim.parent != current:
                claim.unlink()
                if not any(claim.parent.glob("used-by-*")):
                    shutil.rmtree(claim.parent)
