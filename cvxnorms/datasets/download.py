"""Download the data from their publishers, check them, and convert them to plain files."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cvxnorms.datasets.files import EXPRESSION, LABELS, PATHWAYS, SPECTRA, folder

# UCI builds its archives itself, so the checksums are those of the files inside.
MICROMASS_SHA256 = {
    SPECTRA: "2eaccaf8ab340f651d330fdc98dfad26ec5af96c849110163c7b978392db751d",
    LABELS: "6f42070dde3994bc392630f048e4fd4d9d3d4f1c006e0d34d14dc7b66a0bf03a",
}


class Source(NamedTuple):
    """`convert(download, root)` writes the `files` under `root`."""

    url: str
    sha256: str | None
    files: tuple[str, ...]
    convert: Callable[[Path, Path], None]


def fetch() -> Path:
    """Download what `folder()` lacks, and return that folder. Files that are there are kept.

    Raises `OSError` if a download fails or has the wrong checksum. That data set then leaves no
    file, and the others are still fetched.
    """
    root, failures = folder(), []
    for source in SOURCES:
        try:
            _fetch(source, root)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            failures.append(
                f"Could not fetch {' and '.join(source.files)} from {source.url}: {error}"
            )
    if failures:
        raise OSError("\n".join([*failures, f"Try again, or put those files in {root} yourself."]))
    return root


def _fetch(source: Source, root: Path) -> None:
    if not (missing := [name for name in source.files if not (root / name).is_file()]):
        return
    import pooch  # in a notebook, importing it prints a warning

    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as name:
        scratch = Path(name)
        download = pooch.retrieve(source.url, source.sha256, "download", scratch)
        (scratch / source.files[0]).parent.mkdir()
        source.convert(Path(download), scratch)
        for file in missing:
            (root / file).parent.mkdir(exist_ok=True)
            (scratch / file).replace(root / file)


def _convert_p53(download: Path, root: Path) -> None:
    import rdata  # slow to import, and needed only here

    data = rdata.read_rda(download)["pathway.dat"]
    table = data["expression"].to_pandas()
    table.insert(0, "mutant", data["mutation"].astype(int))
    table.to_csv(root / EXPRESSION, index=False)
    lines = ["\t".join([name, "na", *genes]) + "\n" for name, genes in data["pathways"].items()]
    (root / PATHWAYS).write_text("".join(lines), encoding="utf-8")


def _convert_micromass(download: Path, root: Path) -> None:
    members = {hashlib.sha256(data).hexdigest(): data for data in _members(download.read_bytes())}
    for name, sha256 in MICROMASS_SHA256.items():
        if sha256 not in members:
            raise ValueError(f"no file in the archive has the SHA256 of {name}, {sha256}.")
        (root / name).write_bytes(members[sha256])


def _members(archive: bytes) -> Iterator[bytes]:
    """The files of a zip archive, and of the archives in it."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        for name in opened.namelist():
            data = opened.read(name)
            yield from _members(data) if zipfile.is_zipfile(io.BytesIO(data)) else [data]


SOURCES = [
    Source(
        "https://raw.githubusercontent.com/YaohuiZeng/grpregOverlap/"
        "d82b001b2c9c3e535137435d686925b4ee7c7f0f/data/pathway.dat.RData",
        "b467cc3c4d4744fd701b89c5d5af79788b84bb51159839a2a791fba10585b149",
        (EXPRESSION, PATHWAYS),
        _convert_p53,
    ),
    Source(
        "https://archive.ics.uci.edu/static/public/253/micromass.zip",
        None,
        (SPECTRA, LABELS),
        _convert_micromass,
    ),
]
