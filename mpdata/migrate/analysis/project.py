"""The files to check: finding them on disk, searching them and following their imports."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from mpdata.errors import ArgumentError
from mpdata.migrate.analysis.sources import N, Source

SUFFIXES = (".py", ".pyw", ".ipynb")
Progress = Callable[[int, int], object]  # It gets the number of files done, and the total.
_TEST_FOLDERS = {"tests", "unittests", "unit_tests"}
_SKIPPED = ("__pycache__", "site-packages", "node_modules")


class Project:
    """The files to check, and the modules near them that they import."""

    def __init__(self, paths: Iterable[str], progress: Progress | None = None) -> None:
        self._loaded: dict[str, Source] = {}
        self._cached_find = functools.cache(self._find)
        self.mentioning = functools.cache(self._mentioning)
        found = [(self._load(file), file, path) for path in paths for file in _files(path)]
        for source, file, path in found:
            below = os.path.relpath(file, os.path.dirname(os.path.abspath(path)))
            source.is_in_tests = not _TEST_FOLDERS.isdisjoint(below.split(os.sep))
        self.sources = list(dict.fromkeys(source for source, _, _ in found))
        self.unparsed, self._progress = set(self.sources), progress
        self._by_stem = defaultdict(list)
        self._by_word: dict[str, list[Source]] = defaultdict(list)
        for source in self.sources:
            stem = re.sub(r"([\\/]__init__)?\.py$", "", os.path.abspath(source.path))
            self._by_stem[os.path.basename(stem)].append((stem, source))
            for word in set(re.findall(r"\w+", source.code)):
                self._by_word[word].append(source)

    def parsed(self, source: Source) -> None:
        """Note that a file has been parsed, which is what most of the time goes to."""
        self.unparsed.discard(source)
        if self._progress:
            self._progress(len(self.sources) - len(self.unparsed), len(self.sources))

    def using(self, word: str) -> list[Source]:
        """The files to check that have this word. Unlike ``mentioning``, it reads no file."""
        return self._by_word.get(word, [])

    def _load(self, path: str) -> Source:
        real = os.path.realpath(path)
        if real not in self._loaded:
            self._loaded[real] = Source(path, self)
        return self._loaded[real]

    def _mentioning(self, pattern: str) -> list[Source]:
        """The files to check whose code matches. Searching the text first avoids most parsing."""
        return [source for source in self.sources if re.search(pattern, source.code)]

    def nodes(self, kind: type[N], pattern: str) -> Iterator[N]:
        """Every node of this type in the files whose code matches."""
        return (node for source in self.mentioning(pattern) for node in source.nodes(kind))

    def module(self, name: str, importer: Source, level: int = 0) -> Source | None:
        """The file that an import names. ``level`` counts the dots of a relative import."""
        return self._cached_find(name, os.path.dirname(os.path.abspath(importer.path)), level)

    def _find(self, name: str, folder: str, level: int) -> Source | None:
        parts = name.split(".") if name else []
        roots = [os.path.join(folder, *[".."] * (level - 1))] if level else _roots(folder)
        for root in roots:
            stem = os.path.normpath(os.path.join(root, *parts))
            for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
                if os.path.isfile(path):
                    return self._load(path)
        if level or len(parts) < 2:
            return None
        # Research code often puts one of its folders on sys.path.
        tail = os.sep + os.path.join(*parts)
        found = [source for stem, source in self._by_stem[parts[-1]] if stem.endswith(tail)]
        return found[0] if len(found) == 1 else None


def _roots(folder: str) -> Iterator[str]:
    """The folder and those above it, as far as the top of the repository."""
    for _ in range(6):
        yield folder
        if os.path.exists(os.path.join(folder, ".git")):
            yield os.path.join(folder, "src")
            return
        folder = os.path.dirname(folder)


def _files(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise ArgumentError(f"There is no file or folder {path}")
    if not os.path.isdir(path):
        yield path
        return
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not _is_skipped(folder, name))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                yield os.path.join(folder, name).removeprefix("." + os.sep)
    yield from (error.filename for error in unreadable)


def _is_skipped(folder: str, name: str) -> bool:
    marks = (os.path.join(folder, name, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return name.startswith(".") or name in _SKIPPED or any(map(os.path.exists, marks))
