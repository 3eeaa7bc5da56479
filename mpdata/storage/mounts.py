"""Which store holds a path."""

from collections.abc import Iterable, Mapping

from mpdata.storage.local import LOCAL
from mpdata.storage.paths import as_prefix, is_url
from mpdata.storage.store import STORES, Store


class Storage:
    """The stores of one dataset. They are pickled with it, so its workers get them too."""

    def __init__(
        self, stores: Iterable[Store] = (), options: Mapping[str, object] | None = None
    ) -> None:
        self.stores = list(stores)  # The first whose prefix matches holds a path.
        self.options = dict(options or {})

    def of(self, path: str) -> Store:
        """The store that holds a path. A URL's store is made on first use."""
        for store in self.stores:
            if path.startswith(store.prefix):
                return store
        if is_url(path):
            for found in filter(None, (kind.for_url(path, self.options) for kind in STORES)):
                self.stores.append(found)
                return found
        return LOCAL

    def inside(self, folder: str) -> Store:
        """The store that holds the files in a folder or a mounted archive."""
        return self.of(as_prefix(folder))

    def mount(self, archive: str) -> None:
        """Make a file's members readable, as if the file were a folder."""
        outer = self.of(archive)
        for found in filter(None, (kind.for_archive(outer, archive) for kind in STORES)):
            self.stores.insert(0, found)
            return
        raise ValueError("File is not a zip file")

    def is_file(self, path: str) -> bool:
        return self.of(path).is_file(path)

    def is_folder(self, path: str) -> bool:
        return self.inside(path).is_folder(path)

    def exists(self, path: str) -> bool:
        return self.of(path).exists(path) or self.is_folder(path)
