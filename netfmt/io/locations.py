"""Where a file is: a local Path, or a Url that fsspec opens. fsspec is imported only when a Url is used."""

import contextlib
import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from netfmt.errors import FileError, NetfmtError, UsageError

PathLike = str | os.PathLike[str]

# A scheme has two letters or more, so that C://models is a path. Wrappers such as "simplecache::" may come first.
_SCHEME = r"[A-Za-z][A-Za-z0-9+._-]+"
_URL = re.compile(rf"(?P<wrappers>(?:{_SCHEME}(?:://)?::)*)(?P<link>{_SCHEME}://.*?)(?P<outer>::.*)?", re.DOTALL)
# A password may hold a slash or an @. In a web address, a user name alone can be a token.
_USER = re.compile(r"(?<=://)[^/]*:(?!\d+/)[^@]*@(?:[^/]*@)?|(?:(?<=http://)|(?<=https://))[^/]*@")
_QUERY = re.compile(r"\?(?=[^/]*=).*", re.DOTALL)
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "created")


class FileInfo(NamedTuple):
    """`version` changes when the file does."""

    size: int
    version: str


class _Address(NamedTuple):
    """A URL in parts. `given` is the caller's own text, and alone decides which file system is used."""

    given: str
    wrappers: str
    root: str  # the scheme, any user and password, and the host or bucket
    path: str
    query: str
    outer: str


class Url(str):
    """A file or folder that fsspec reaches, with the methods of Path that make sense there.

    As a string it is the URL without its password and query, so it is safe in any message. Keep the Url itself to open
    it again. A name that is joined to it is never parsed as a URL.
    """

    _address: _Address

    def __new__(cls, address: _Address) -> "Url":
        outer = "::".join(map(_shown, address.outer.split("::")))
        url = super().__new__(cls, address.wrappers + _USER.sub("", address.root) + address.path + outer)
        url._address = address
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self._address,)

    @property
    def is_web(self) -> bool:
        return _is_web(self._address.root)

    @property
    def name(self) -> str:
        name = (self._address.path or _USER.sub("", self._address.root)).rpartition("/")[2]
        return unquote(name) if self.is_web else name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        root, path = self._address.root, self._address.path
        if not path and not self.is_web and "@" not in root:  # as in memory://model.nnp
            root = root[: root.index("://") + 3]
        return self._at(root, path.rpartition("/")[0])

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "Url":
        return self.with_name(self.stem + suffix)

    def __truediv__(self, relative: PathLike) -> "Url":
        name = relative if isinstance(relative, str) else Path(relative).as_posix()
        if not is_inside(name):
            raise UsageError(f'"{_shown(name)}" is not the name of something inside {self}')
        root, path = self._address.root, self._address.path
        separator = "" if root.endswith("://") and not path else "/"
        return self._at(root, path + separator + (quote(name) if self.is_web else name))

    def _at(self, root: str, path: str) -> "Url":
        # A web token can be good for a whole folder. Elsewhere a query picks a version of one object.
        return Url(self._address._replace(root=root, path=path, query=self._address.query if self.is_web else ""))

    @contextlib.contextmanager
    def access(self) -> Iterator[tuple[Any, str]]:
        """The file system and the path within it. Whatever fails inside becomes a FileError that holds no secret."""
        core, address = _fsspec_core(self), self._address
        try:
            store = core.url_to_fs(address.given)[0]
            store.invalidate_cache()  # Another process may have written since it was listed.
            yield store, core.strip_protocol(address.root + address.path + address.query)
        except NetfmtError:
            raise
        except ImportError as error:
            raise UsageError(f"{self}: {error}") from None
        except Exception as error:  # Each store has errors of its own.
            raise FileError(f"{self}: {self._reason(error)}") from None

    def _reason(self, error: BaseException) -> str:
        if self.is_web:  # fsspec calls every failure there a missing file.
            error = error.__cause__ or error
        if isinstance(error, FileNotFoundError) or getattr(error, "status", None) == 404:
            return "No such file or directory"
        if status := getattr(error, "status", None):
            return f"the server answered with status {status}"
        # Libraries quote the URL in forms that cannot all be foreseen.
        has_secret = any(_shown(link) != link for link in self._address.given.split("::"))
        return type(error).__name__ if has_secret else " ".join(str(error).split()) or type(error).__name__

    def details(self) -> Mapping[str, Any]:
        with self.access() as (store, path):
            return dict(store.info(path))

    def _type(self) -> str | None:
        with self.access() as (store, path), contextlib.suppress(FileNotFoundError):
            return str(store.info(path)["type"])
        return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Does nothing: a folder appears with the first file that is uploaded to it."""

    def unlink(self, missing_ok: bool = False) -> None:
        with self.access() as (store, path), contextlib.suppress(*([FileNotFoundError] if missing_ok else [])):
            store.rm_file(path)

    def read_bytes(self) -> bytes:
        with self.access() as (store, path):
            return bytes(store.cat_file(path))


Location = Path | Url


def located(value: PathLike) -> Location:
    """What a caller's path or URL stands for. Never give it text that came from a file."""
    if isinstance(value, Url):
        return value
    if not isinstance(value, str) or not (match := _URL.fullmatch(value)):
        return Path(value)
    link = match["link"]
    user = _USER.search(link)
    host = user.end() if user else link.index("://") + 3
    query = (_WEB_QUERY if _is_web(link) else _QUERY).search(link, host)
    end = query.start() if query else len(link)
    start = link.find("/", host, end) if "/" in link[host:end] else end
    url = Url(
        _Address(value, match["wrappers"], link[:start], link[start:end].rstrip("/"), link[end:], match["outer"] or "")
    )
    if value.startswith(("file://", "local://")):
        return Path(_fsspec_core(url).strip_protocol(value))
    return url


def as_location(what: str, value: object) -> Location:
    """Check an argument that is a path or a URL. `what` reads like "the target"."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path or a URL, not {'None' if value is None else type(value).__name__}")
    if not os.fspath(value) or "\0" in str(value):
        raise UsageError(f"{what} must be a path or a URL, not {without_secrets(repr(str(value)))}")
    return located(value)


def without_secrets(text: str) -> str:
    """Text with the password and the query taken out of each URL in it."""
    return re.sub(rf"{_SCHEME}://\S*[^\s.,:'\")]", lambda url: "::".join(map(_shown, url[0].split("::"))), text)


def is_inside(name: str) -> bool:
    """Whether a relative name, with slashes, stays inside the folder that it is joined to."""
    return not {"", ".", ".."} & set(name.split("/")) and "\0" not in name


def _shown(link: str) -> str:
    return (_WEB_QUERY if _is_web(link) else _QUERY).sub("", _USER.sub("", link, count=1))


def _is_web(link: str) -> bool:
    return link.lower().startswith(("http://", "https://"))


def _fsspec_core(url: Url) -> Any:
    try:
        import fsspec.core
    except ImportError:
        raise UsageError(f'{url}: a URL needs fsspec. Install it with: pip install "netfmt[remote]"') from None
    return fsspec.core


@contextlib.contextmanager
def reporting(name: PathLike) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{os.fspath(name)}: {error.strerror or error}") from error


def file_info(file: Location) -> FileInfo:
    if isinstance(file, Url):
        return info_in(file.details())
    with reporting(file):
        status = file.stat()
    return FileInfo(status.st_size, str(status.st_mtime_ns))


def info_in(details: Mapping[str, Any]) -> FileInfo:
    """From what fsspec tells of a file. The size is -1 where a web server does not state it."""
    version = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), "")
    return FileInfo(-1 if details.get("size") is None else int(details["size"]), version)


def names_in(folder: Location) -> list[str]:
    """The names of the files and folders directly in a folder. One that does not exist has none."""
    if isinstance(folder, Url):
        with folder.access() as (store, path), contextlib.suppress(FileNotFoundError):
            paths = [entry.rstrip("/") for entry in store.ls(path, detail=False)]
            names = {posixpath.basename(entry) for entry in paths if entry != path.rstrip("/")}
            return sorted(filter(is_inside, map(unquote, names) if folder.is_web else names))
        return []
    with reporting(folder), contextlib.suppress(FileNotFoundError):
        return sorted(os.listdir(folder))
    return []


def files_under(folder: Location) -> dict[str, FileInfo]:
    """Every file at any depth, by its relative name with slashes, in name order. A bucket is listed in bulk."""
    found = {}
    if isinstance(folder, Url):
        with folder.access() as (store, path):
            prefix = path.strip("/") + "/" if path.strip("/") else ""
            for entry, details in store.find(path, detail=True).items():
                if details["type"] == "file" and entry.lstrip("/").startswith(prefix):
                    found[entry.lstrip("/").removeprefix(prefix)] = info_in(details)
    pending = [folder] if isinstance(folder, Path) else []
    while pending:
        with reporting(parent := pending.pop()):
            for entry in (parent / name for name in names_in(parent)):
                if entry.is_file():
                    found[entry.relative_to(folder).as_posix()] = file_info(entry)
                elif entry.is_dir() and not entry.is_symlink():
                    pending.append(entry)
    return {name: found[name] for name in sorted(found) if is_inside(name)}


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Path):
        with reporting(folder):
            shutil.rmtree(folder)
        return
    for name in files_under(folder):
        (folder / name).unlink(missing_ok=True)
    if folder.is_dir():  # A bucket has no folders to be left empty, but a server has.
        with folder.access() as (store, path):
            store.rm(path, recursive=True)
