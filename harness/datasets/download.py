"""Fetching a data set's missing files. Each appears whole or not at all, and none is ever deleted."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from thanos_gnn.harness.datasets.memory import require_disk
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import progress
from thanos_gnn.harness.reporting.files import FULL_DISK, naming_disk_errors, replacing, scratch_beside, taking_turns

CHECKSUMS = Path(__file__).with_name("checksums.txt")
"""The SHA-256 of each file that this package was tested on. A download that is listed must match."""

_BYTES_AT_ONCE = 2**20
_REQUIRED: ContextVar[list[Path]] = ContextVar("required")
_OFFLINE = ContextVar("offline", default=False)


class NotHere(UserError):
    """A file is missing, and was not to be downloaded."""


@contextmanager
def required_files(offline: bool) -> Iterator[list[Path]]:
    """Those that `require_files` is asked for within it. If `offline`, a missing one raises `NotHere`."""
    with ExitStack() as stack:
        stack.callback(_REQUIRED.reset, _REQUIRED.set([]))
        stack.callback(_OFFLINE.reset, _OFFLINE.set(offline))
        yield _REQUIRED.get()


def download(url: str, path: Path) -> None:
    import pooch

    checksums = dict(map(str.split, CHECKSUMS.read_text().splitlines()))
    source = pooch.Pooch(path.parent, "", {path.name: checksums.get(url)}, {path.name: url})
    source.fetch(path.name, downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=_BYTES_AT_ONCE))


def require_files(folder: Path, urls: Mapping[str, str | None]) -> None:
    """See that `folder` has each file named in `urls`, from its own address or from a zip with it.

    Of several processes, the first downloads and the others wait.
    """
    _REQUIRED.get([]).extend(folder / name for name in urls)
    if not all((folder / name).is_file() for name in urls):
        if _OFFLINE.get():
            raise NotHere(f"{folder} lacks some of {', '.join(urls)}")
        with taking_turns(folder / "download"):
            _fetch_missing(folder, urls)


def _fetch_missing(folder: Path, urls: Mapping[str, str | None]) -> None:
    missing = {name: url for name, url in urls.items() if not (folder / name).is_file()}
    for url in dict.fromkeys(missing.values()):
        try:
            if url is None:
                raise FileNotFoundError("no address is known; docs/datasets.md gives the source")
            with naming_disk_errors(folder, FULL_DISK):
                _fetch(url, folder, [name for name in missing if missing[name] == url])
        except UserError:
            raise
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            names = ", ".join(name for name in missing if not (folder / name).is_file())
            raise UserError(
                f"cannot download {url or 'this data set'} ({error}); put {names} in {folder}, "
                "or give a --data-root that has them"
            ) from error


def _fetch(url: str, folder: Path, names: list[str]) -> None:
    """Files are copied out of the download, which only its owner may read."""
    with scratch_beside(folder / "download") as downloads:
        downloads.mkdir(exist_ok=True)
        download(url, fetched := downloads / "download")
        if not url.endswith(".zip"):
            with replacing(folder / names[0]) as scratch:
                shutil.copyfile(fetched, scratch)
            return
        with zipfile.ZipFile(fetched) as archive:
            for name in names:
                members = [member for member in archive.infolist() if f"/{member.filename}".endswith(f"/{name}")]
                if not members:
                    raise FileNotFoundError(f"the archive has no {name}")
                require_disk(members[0].file_size, folder, f"unpacking {name}", "--data-root")
                with (
                    archive.open(members[0]) as packed,
                    replacing(folder / name) as scratch,
                    scratch.open("wb") as file,
                    progress(f"unpacking {name}", members[0].file_size, "B") as bar,
                ):
                    while chunk := packed.read(_BYTES_AT_ONCE):
                        bar.update(file.write(chunk))
