"""Paths as text. A path is either local or a URL such as ``scheme://folder/file``.

In the normal form of a URL, its ``user:password`` and its query are packed in front of the host:
``https://~cGFja2Vk@host/a.wav``. The path then ends in its suffix, and the files of a folder or an
archive inherit them. ``errors.without_secrets`` takes that part out for display.
"""

import base64
import os
import posixpath
import re
import string
from collections.abc import Iterable

import numpy as np

AnyPath = str | os.PathLike[str]
WEB = ("http", "https")
URL = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*://")
# pathlib leaves a URL with one slash. So that Kaldi's ``ark:/a`` stays a name, this takes only
# well-known schemes, and any that is followed by packed credentials.
FROM_PATHLIB = re.compile(
    r"(https?|s3a?|gc?s|abfs|az|hf|s?ftp|[a-z][\w+.-]+(?=:.~[\w=-]+@)):[/\\](?![/\\])"
)
# Gives the bytes of UTF-8 new values: 0 stays, the digits get 1 to 10, and a separator gets 11.
RANKS = bytes.maketrans(
    bytes(dict.fromkeys(b"\x000123456789" + os.sep.encode() + bytes(range(256)))), bytes(range(256))
)
MOST_DIGITS = 64
HIDDEN = re.compile(r"/(\.(?!\.?/)|__MACOSX(/|$))")


def is_url(path: str) -> bool:
    return ":" in path and (URL.match(path) or FROM_PATHLIB.match(path)) is not None


def join(folder: str, name: str) -> str:
    if is_url(name):
        return _packed(name)
    path = os.path.join(_packed(folder) if is_url(folder) else folder, name)
    return _packed(path) if is_url(path) else path


def split_url(url: str) -> tuple[str, str, str, str]:
    """The scheme, the ``user:password``, the host with the path, and the query, in either form."""
    if match := FROM_PATHLIB.match(url):
        url = f"{match[1]}://{url[match.end() :]}".replace("\\", "/")
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    if scheme.lower() not in WEB and "=" not in query:  # Elsewhere, a lone ? is a wildcard.
        place, query = rest, ""
    host, slash, path = place.replace(os.sep, "/").partition("/")
    user, _, host = host.rpartition("@")
    if re.fullmatch(r"~(?:[\w-]{4})*[\w=-]{4}", user, re.ASCII):
        user, _, inherited = os.fsdecode(base64.urlsafe_b64decode(user[1:])).partition("?")
        query = query or inherited
    return scheme.lower(), user, host + slash + path, query


def _packed(url: str) -> str:
    scheme, user, place, query = split_url(url)
    if not user and not query:
        return f"{scheme}://{place}"
    return (
        f"{scheme}://~{base64.urlsafe_b64encode(os.fsencode(f'{user}?{query}')).decode()}@{place}"
    )


def is_pattern(name: str) -> bool:
    """Whether a name has a wildcard. A URL's query has none."""
    return re.search(r"[*?[]", split_url(name)[2] if is_url(name) else name) is not None


def absolute(name: AnyPath, folder: str = "") -> str:
    """The normal form of a path that starts from ``folder``, or from the working directory."""
    path = join(folder, os.fspath(name))
    if not is_url(path):
        return os.path.abspath(path)
    scheme, _, rest = path.replace(os.sep, "/").partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}"


def all_absolute(names: list[str], folder: str = "") -> list[str]:
    """``absolute`` for many local names. Most need only the folder in front of them, or nothing."""
    if os.sep != "/":
        return [absolute(name, folder) for name in names]
    prefix = as_prefix(absolute(folder)) if any(name[:1] != "/" for name in names) else ""
    files = [name if name[:1] == "/" else prefix + name for name in names] if prefix else names
    text = "\0".join([*files, ""])
    is_normal = re.search(r"/(?:[/\0]|\.\.?[/\0])", text) is None
    return files if is_normal else list(map(os.path.normpath, files))


def physical(name: str, prefix: str) -> str:
    """Like ``absolute``, but ``..`` after a link leads to the parent of the link's target.

    ``prefix`` is an absolute folder that ends in a separator.
    """
    if "://" in prefix or (":" in name and is_url(name)):
        return absolute(name, prefix)
    # os.path.join would double the time for each row of a large list.
    path = prefix + name if os.sep == "/" and name[:1] != "/" else os.path.join(prefix, name)
    if ".." in path and "\0" not in path:
        head, dots, tail = path.replace("/", os.sep).rpartition(f"{os.sep}..{os.sep}")
        path = os.path.realpath(head + dots) + os.sep + tail if dots else path
    return os.path.normpath(path)


def as_prefix(folder: str) -> str:
    """The text that the paths of all files in a folder start with."""
    return folder.removesuffix("/") + "/" if is_url(folder) else os.path.join(folder, "")


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def have_suffix(names: list[str], suffixes: tuple[str, ...]) -> list[bool]:
    """Whether each name ends in one of these suffixes, which are in lower case."""
    likely = tuple(suffix for suffix in suffixes for name in names[:1] if name.endswith(suffix))
    return [name.endswith(likely) or name.lower().endswith(suffixes) for name in names]


def is_hidden(name: str) -> bool:
    """Whether any part of a relative path is one that people do not see as their data."""
    return HIDDEN.search("/" + name.replace(os.sep, "/")) is not None


def without_hidden(files: list[str], start: int) -> list[str]:
    """The files that are not hidden after ``start``, which is the length of a folder's prefix."""
    text = "\0".join(files).replace(os.sep, "/")
    marks = ("/.", "/__MACOSX")
    if all(text.count(mark) == text.count(mark, 0, start) * len(files) for mark in marks):
        return files
    return [file for file in files if not is_hidden(file[start:])]


def natural_order(text: str) -> tuple[list[int | str], str]:
    """A sort key that puts ``arr_2`` before ``arr_10``, and is the same on every system."""
    pieces = re.split(r"([0-9]+)", text.replace(os.sep, "\0"))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], text


def naturally_sorted(texts: Iterable[str]) -> list[str]:
    """The texts in ``natural_order``. All keys are made at once, by padding numbers with zeros."""
    texts = sorted(texts)  # This decides between 1 and 01.
    shared = os.path.commonprefix(texts[:1] + texts[-1:]).rstrip(string.digits)  # noqa: RUF071
    tails = "\0".join(texts).replace("\0" + shared, "\0")[len(shared) :]
    data = tails.encode("utf-8", "surrogatepass").translate(RANKS)
    ranks = np.frombuffer(data, np.uint8)
    is_digit = (ranks > 0) & (ranks <= 10)
    starts, stops = np.flatnonzero(np.diff(is_digit, prepend=False, append=False)).reshape(-1, 2).T
    widest = (stops - starts).max(initial=0)
    if widest > MOST_DIGITS or data.count(0) != len(texts) - 1:
        return sorted(texts, key=natural_order)
    runs = np.empty(2 * len(starts) + 1, np.int64)  # Of the text's bytes and of padding, in turn.
    runs[0::2] = np.diff(starts, prepend=0, append=len(ranks))
    runs[1::2] = widest - (stops - starts)
    is_text = np.repeat(np.arange(len(runs)) % 2 == 0, runs)
    padded = np.ones(len(is_text), np.uint8)
    padded[is_text] = ranks
    keys = padded.tobytes().split(b"\0")
    return [texts[at] for at in sorted(range(len(texts)), key=keys.__getitem__)]
