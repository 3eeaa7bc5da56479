"""The position of a read-only stream whose size is known."""

import errno
import io


class Seekable:
    """It goes before one of ``io``'s base classes. Subclasses set both attributes, and read."""

    _size: int
    _position: int

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := int(offset) + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "the position is before the start of the file")
        self._position = position
        return position
