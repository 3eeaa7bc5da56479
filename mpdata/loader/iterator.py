"""What ``iter(loader)`` returns."""

from typing import Any

from mpdata.loader.epochs import PassEpoch
from mpdata.loader.position import Position
from mpdata.loader.worker_setup import WorkerSetup
from mpdata.process.epoch import PinnedEpochs


class LoaderIterator:
    """One pass over the data: torch's iterator, in the epoch that it began with.

    Args:
        reader: The setup of the workers or, with no workers, the epochs to read in.
    """

    def __init__(
        self,
        loader: Any,
        batches: Any,
        where: Position,
        epoch: PassEpoch,
        reader: WorkerSetup | PinnedEpochs,
    ) -> None:
        self._loader, self._batches, self._where = loader, batches, where
        self._epoch, self._reader, self._failed = epoch, reader, 0

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        if self._loader._position is not self._where:
            self._loader._position = self._where
        try:
            if isinstance(self._reader, WorkerSetup):
                batch = self._reader.next_batch(self._batches)
            else:
                with self._reader:
                    batch = next(self._batches)
        except StopIteration:
            self._where.is_finished = True
            self._epoch.end()
            raise
        except Exception as error:
            # A timed-out batch is delivered later, so it does not count as failed.
            self._failed += not str(error).startswith("DataLoader timed out")
            raise
        # A failed batch counts only once a later one arrives. Until then, resuming retries it.
        self._where.batches += 1 + self._failed
        self._failed = 0
        return batch

    def __len__(self) -> int:
        return len(self._batches)

    def __del__(self) -> None:
        self._epoch.end()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)
