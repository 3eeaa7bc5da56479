"""Single requests through fsspec's file systems.

fsspec's ``cat_file`` hides the response, so it cannot tell a range from a whole file, or one
version from the next. For HTTP and S3, requests therefore go to the session that fsspec sets up
from ``storage_options``. That also leaves out s3fs's retries.
"""

import asyncio
import contextlib
import html
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

from mpdata.errors import MpdataError, without_secrets
from mpdata.process.private import options_in_url
from mpdata.storage import network
from mpdata.storage.network import Failure, per_process
from mpdata.storage.paths import WEB, split_url
from mpdata.storage.replies import (
    NOT_A_FILE,
    Reply,
    Status,
    past_the_end,
    read_reply,
    refusal,
    require_success,
    version_of,
)

PACKAGES = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs", "s3a": "s3fs"}
PACKAGES |= {"gs": "gcsfs", "gcs": "gcsfs", "abfs": "adlfs", "az": "adlfs"}

Entries = dict[str, Status | None]  # By a file's name inside the folder that was listed.


class MissingBackEnd(MpdataError, ImportError):
    """fsspec cannot serve a URL's scheme. The message says what to install."""


def client_for(url: str, options: Mapping[str, Any]) -> "Client":
    """This process's client for a URL."""
    scheme, user, place, query = split_url(url)
    kind = WebClient if scheme in WEB else S3Client if PACKAGES.get(scheme) == "s3fs" else Client
    server = (user, place.partition("/")[0], query) if kind is Client else ()
    return per_process((scheme, server, repr(options)), lambda: kind(url, options))


def _file_system(scheme: str) -> Any:
    import fsspec

    if "::" in scheme:
        raise MissingBackEnd(f"Chained URLs ({scheme}://) are not read. Pass the last URL alone.")
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        fix = f"Run: pip install {PACKAGES[scheme]}" if scheme in PACKAGES else str(error)
        raise MissingBackEnd(f"{scheme}:// URLs need a package that is missing. {fix}") from error
    except ValueError:
        raise MissingBackEnd(f"fsspec knows no {scheme}:// URLs. Check the scheme.") from None


class Client:
    """Any file system of fsspec's. It keeps its own time limits and retries."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.options = options
        cls = _file_system(split_url(url)[0])
        # One that is not asynchronous, such as FTP's, has a single connection.
        self._turn: Any = contextlib.nullcontext() if cls.async_impl else threading.Lock()
        loop = {"loop": network.event_loop()} if cls.async_impl else {}
        try:
            self.fs = cls(**{**self.settings(cls, url), **loop, "skip_instance_cache": True})
            return
        except Exception as error:
            reason = self.describe(error, url)
        raise Failure(f"fsspec cannot set up its client: {reason}")

    def settings(self, cls: Any, url: str) -> dict[str, Any]:
        return {**options_in_url(cls, _as_given(url)), **self.options}

    def describe(self, error: BaseException, url: str) -> str:
        """A library's error, without any text from the options or the URL's credentials."""
        _, user, _, query = split_url(url)
        secrets = [*_texts(self.options), *user.split(":"), *_texts(dict(parse_qsl(query))), query]
        text = without_secrets(getattr(error, "strerror", None) or str(error))
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "...") if len(secret) > 3 else text
        return f"{type(error).__name__}: {text}".removesuffix(": ")

    def failure(self, error: Exception, url: str) -> Failure:
        if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
            return Failure("there is no such file", NOT_A_FILE)
        return Failure(self.describe(error, url), 403 * isinstance(error, PermissionError))

    async def get(self, url: str, start: int, stop: int, whole: bool = False) -> Reply:
        """Bytes ``start`` to ``stop``. With ``whole``, the file, or none of it if it is longer."""
        return await asyncio.to_thread(self._get, url, start, stop, whole)

    async def page(self, url: str, deep: bool, size: int, token: str) -> tuple[Entries, str]:
        """A page of about ``size`` of a folder's files, and the token of the next page, if any."""
        return await asyncio.to_thread(self._list, url, deep), ""

    def _get(self, url: str, start: int, stop: int, whole: bool) -> Reply:
        name = _as_given(url)
        with self._turn:
            data = b"" if stop == 1 or whole else self.fs.cat_file(name, start=start, end=stop)
            if whole and self._status(name)[0] <= stop:
                data = self.fs.cat_file(name)
            return Reply(self._status(name), start, data)  # Last, so that a change counts.

    def _status(self, name: str) -> Status:
        self.fs.invalidate_cache()
        if (info := self.fs.info(name))["type"] == "directory":
            raise IsADirectoryError
        return _status_in(info)

    def _list(self, url: str, deep: bool) -> Entries:
        with self._turn:
            self.fs.invalidate_cache()
            if (folder := self.fs.info(name := _as_given(url)))["type"] != "directory":
                return {}
            found = self.fs.find(name, None if deep else 1, withdirs=not deep, detail=True)
        start = len(folder["name"].rstrip("/")) + 1
        # A listing may state versions in another way than info does, so its own are not used.
        return {n[start:] + "/" * (i["type"] == "directory"): None for n, i in found.items()}


class WebClient(Client):
    def settings(self, cls: Any, url: str) -> dict[str, Any]:
        import aiohttp

        wait = network.TIMEOUT
        session = {
            "timeout": aiohttp.ClientTimeout(None, sock_connect=wait, sock_read=wait),
            "requote_redirect_url": False,  # A signature covers the exact text.
        }
        return {**self.options, "client_kwargs": session | self.options.get("client_kwargs", {})}

    def failure(self, error: Exception, url: str) -> Failure:
        import aiohttp

        if isinstance(error, asyncio.TimeoutError | TimeoutError):
            return Failure("the request timed out", cost=2)
        if isinstance(error, aiohttp.TooManyRedirects):
            return Failure("the server redirects without end")
        broken = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, ConnectionError)
        may_pass = isinstance(error, broken) and not isinstance(error, aiohttp.ClientSSLError)
        return Failure(self.describe(error, url), cost=may_pass)

    async def _request(self, url: str, headers: dict[str, str]) -> Any:
        import yarl

        scheme, user, place, query = split_url(url)
        host, slash, path = place.partition("/")
        origin = yarl.URL(f"{scheme}://{user}{'@' * bool(user)}{host}")
        text = f"{str(origin).rstrip('/')}{slash}{_quoted(path)}{'?' * bool(query)}{_quoted(query)}"
        headers = {**self.fs.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
        settings = {**self.fs.kwargs, "headers": headers, "auto_decompress": False}
        session = await self.fs.set_session()
        return await session.get(yarl.URL(text, encoded=True), **settings)

    async def get(self, url: str, start: int, stop: int, whole: bool = False) -> Reply:
        for headers in [{}] if whole else [{"Range": f"bytes={start}-{stop - 1}"}, {}]:
            async with await self._request(url, headers) as response:
                found = response.headers
                if response.status == 416:
                    return past_the_end(start)
                require_success(response.status, found)
                is_page = response.content_type == "text/html"
                if is_page and (response.url.path.endswith("/") or "." not in response.url.name):
                    raise Failure("it is a web page, not a file", NOT_A_FILE)
                is_plain = found.get("Content-Encoding", "identity") in ("identity", "")
                is_stated = not found.get("Content-Range", "*").endswith("*")
                if response.status == 200 or (is_plain and is_stated):
                    return await read_reply(found, response.content, start, stop, whole, is_plain)
        raise Failure("the server sends parts of the file that cannot be placed")

    async def page(self, url: str, deep: bool, size: int, token: str) -> tuple[Entries, str]:
        """The links that lead down from the folder's page. A subfolder's ends in a slash."""
        async with await self._request(url + "/", {}) as response:
            require_success(response.status, response.headers)
            if response.content_type != "text/html":
                raise Failure("the server has no page that lists it", NOT_A_FILE)
            is_plain = response.headers.get("Content-Encoding", "identity") == "identity"
            page = await read_reply(response.headers, response.content, 0, 2**40, True, is_plain)
        base = str(response.url.with_query(None).with_user(None)).rstrip("/") + "/"
        entries: Entries = {}
        links = r"""(?i)<a\s[^>]*?href=(?:"([^"]*)"|'([^']*)'|([^\s>]+))"""
        for link in re.findall(links, page.data.decode(errors="replace")):
            target = urlsplit(urljoin(base, html.unescape("".join(link))))
            name, folder = _unquoted(target.path), _unquoted(urlsplit(base).path)
            if target.netloc == urlsplit(base).netloc and name.startswith(folder):
                entries[name[len(folder) :]] = None
        return {name: None for name in entries if name and ".." not in name.split("/")}, ""


class S3Client(Client):
    def settings(self, cls: Any, url: str) -> dict[str, Any]:
        config = {
            **dict.fromkeys(("connect_timeout", "read_timeout"), network.TIMEOUT),
            "max_pool_connections": network.AT_ONCE,
            **self.options.get("config_kwargs", {}),
            "retries": {"total_max_attempts": 1},
        }
        return {**self.options, "config_kwargs": config}

    def failure(self, error: Exception, url: str) -> Failure:
        import aiohttp
        from botocore import exceptions, parsers

        if isinstance(error, exceptions.ClientError):
            about, code = error.response["ResponseMetadata"], error.response["Error"].get("Code")
            failure = refusal(about["HTTPStatusCode"], about.get("HTTPHeaders", {}), code or "")
            failure.cost |= code == "RequestTimeout"
            return failure
        slow = (exceptions.ReadTimeoutError, exceptions.ConnectTimeoutError, asyncio.TimeoutError)
        if isinstance(error, slow):
            return Failure("the request timed out", cost=2)
        broken = (
            *(exceptions.ConnectionError, exceptions.HTTPClientError, aiohttp.ClientError),
            *(exceptions.IncompleteReadError, parsers.ResponseParserError, ConnectionError),
        )
        return Failure(self.describe(error, url), cost=isinstance(error, broken))

    async def _bucket(self, url: str) -> tuple[Any, dict[str, Any], str]:
        """botocore's client, the arguments that every call takes, and the key."""
        bucket, _, key = split_url(url)[2].partition("/")
        await self.fs.set_session()
        return await self.fs.get_s3(bucket), {"Bucket": bucket, **self.fs.req_kw}, key

    async def get(self, url: str, start: int, stop: int, whole: bool = False) -> Reply:
        from botocore.exceptions import ClientError

        client, arguments, key = await self._bucket(url)
        if not key:
            raise Failure("it is a bucket, not a file", NOT_A_FILE)
        extra = self.fs.s3_additional_kwargs
        arguments |= {name: extra[name] for name in extra if name.startswith("SSECustomer")}
        if version := dict(parse_qsl(split_url(url)[3])).get("versionId"):
            arguments["VersionId"] = version
        if not whole:
            arguments["Range"] = f"bytes={start}-{stop - 1}"
        try:
            response = await client.get_object(Key=key, **arguments)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                raise
            return past_the_end(start)
        try:
            headers = response["ResponseMetadata"]["HTTPHeaders"]
            return await read_reply(headers, response["Body"], start, stop, whole, True)
        finally:
            response["Body"].close()

    async def page(self, url: str, deep: bool, size: int, token: str) -> tuple[Entries, str]:
        client, arguments, key = await self._bucket(url)
        prefix = key and key + "/"
        arguments |= {"ContinuationToken": token} if token else {}
        arguments |= {} if deep else {"Delimiter": "/"}
        page = await client.list_objects_v2(Prefix=prefix, MaxKeys=size, **arguments)
        entries: Entries = {
            file["Key"][len(prefix) :]: (file["Size"], version_of(file.get("ETag", "")))
            for file in page.get("Contents", ())
        }
        entries |= {each["Prefix"][len(prefix) :]: None for each in page.get("CommonPrefixes", ())}
        return entries, page.get("NextContinuationToken", "")


def _status_in(info: Mapping[str, Any]) -> Status:
    names = ("etag", "ETag", "generation", "blob_id", "mtime", "last_modified", "modify", "created")
    return int(info["size"]), version_of(next((info[name] for name in names if info.get(name)), ""))


def _as_given(url: str) -> str:
    scheme, user, place, query = split_url(url)
    return f"{scheme}://{user}{'@' * bool(user)}{place}{'?' * bool(query)}{query}"


def _quoted(text: str) -> str:
    """Quote what a request cannot hold, and leave what is quoted already as it is."""
    text = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text)
    return quote(text, safe="%/:@!$&'()*+,;=?", errors="surrogateescape")


def _unquoted(path: str) -> str:
    """What would mean something else in a path stays quoted."""
    return unquote(re.sub(r"(?i)%(25|3F|2F|5C)", r"%25\1", path), errors="surrogateescape")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(inner)
