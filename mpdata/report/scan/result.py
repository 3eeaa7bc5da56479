"""What ``scan`` returns."""

import os

from mpdata.errors import ArgumentError
from mpdata.process.atomic import replacing
from mpdata.report.scan import page
from mpdata.report.scan.summary import Summary


class ScanReport(Summary):
    """The result of ``scan``. Print it, or display it in a notebook.

    Attributes:
        source: The name of what was scanned.
        errors: A ``Problem`` for every file or list row that a dataset cannot use.
        warnings: A ``Problem`` for everything that can be read but is probably a mistake, such as
            silence or an unusual sample rate.
        needs: The arguments that a dataset needs in order to accept this data.
        passed_over: The number of files of other kinds that were not opened, by suffix.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (8, 8)).save("good.jpg")
        >>> report = mpdata.scan(".")
        >>> report.errors, report.warnings
        ([], [])
    """

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained page, with histograms, waveforms and thumbnails.

        Args:
            path: The file to write. An existing one is replaced.

        Raises:
            ArgumentError: The file cannot be written.

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (8, 8)).save("good.jpg")
            >>> mpdata.scan(".").save_html("report.html")
        """
        try:
            with replacing(os.fspath(path)) as file:
                file.write(page.page(self).encode())
        except OSError as error:
            raise ArgumentError(f"Cannot write {path}: {error.strerror or error}") from error

    def _repr_html_(self) -> str:
        return page.body(self)
