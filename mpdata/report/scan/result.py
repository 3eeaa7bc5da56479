"""What ``scan`` returns."""

import os

from mpdata.errors import ArgumentError
from mpdata.process.atomic import replacing
from mpdata.report.scan import page
from mpdata.report.scan.summary import Summary


class ScanReport(Summary):
    """The result of ``scan``. Print it, or display it in a notebook.

    Attributes:
        source: What was scanned.
        errors: Every file or list row that a dataset cannot use.
        warnings: What can be read but is probably not meant, such as silence or an odd rate.
        needs: The arguments without which a dataset would refuse this data.
        passed_over: How many files of other kinds were not opened, by suffix.
    """

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, with histograms, waveforms and thumbnails."""
        try:
            with replacing(os.fspath(path)) as file:
                file.write(page.page(self).encode())
        except OSError as error:
            raise ArgumentError(f"Cannot write {path}: {error.strerror or error}") from error

    def _repr_html_(self) -> str:
        return page.body(self)
