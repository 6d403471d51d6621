"""Fetching the public data, from a server on this machine."""

import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from public_data import data_file

from cvxnorms import datasets
from cvxnorms.datasets import __main__ as command
from cvxnorms.datasets import download, files

P53, MICROMASS = download.SOURCES
SPECTRA = np.random.default_rng(0).integers(9, size=(571, 1300))
CONTENTS = {
    files.SPECTRA: pd.DataFrame(SPECTRA).to_csv(sep=";", header=False, index=False).encode(),
    files.LABELS: ("Species;Strain\n" + "ABC.DEF;7\n" * 571).encode(),
}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """`serve(source, data)` puts the data on the server, and has `fetch` take that source there."""
    (site := tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "SOURCES", [])
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in CONTENTS.items()}
    monkeypatch.setattr(download, "MICROMASS_SHA256", checksums)

    def serve(source, data):
        monkeypatch.setenv("CVXNORMS_DATA", str(tmp_path / "données"))
        name = str(len(download.SOURCES))
        if data is not None:
            (site / name).write_bytes(data)
        download.SOURCES.append(
            source._replace(url=f"http://127.0.0.1:{server.server_port}/{name}")
        )
        return site / name

    yield serve
    server.shutdown()
    server.server_close()


def written():
    root = datasets.folder()
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


@pytest.mark.parametrize("nested", [False, True])
def test_micromass_is_found_in_its_archive(serve, nested, monkeypatch, capsys):
    archive = zipped({"README": "text", "folder/": "", **CONTENTS})
    hosted = serve(MICROMASS, zipped({"inner.zip": archive}) if nested else archive)
    monkeypatch.setattr("sys.argv", ["datasets"])
    command.main()
    assert str(datasets.folder()) in capsys.readouterr().out
    assert written() == sorted(CONTENTS)
    intensities, labels = datasets.micromass()
    assert np.array_equal(intensities, SPECTRA)
    assert labels.iloc[0].tolist() == ["ABC", "ABC.DEF", 7]
    hosted.unlink()
    assert datasets.fetch() == datasets.folder()  # with nothing left to download


@pytest.mark.slow
def test_p53_is_converted_to_what_r_exports(serve):
    original = data_file("p53/pathway.dat.RData").read_bytes()
    expected = datasets.p53()
    serve(P53, original)
    datasets.fetch()
    found = datasets.p53()
    pd.testing.assert_frame_equal(found.expression, expected.expression, check_exact=True)
    assert found.mutant.tolist() == [1] * 33 + [0] * 17
    assert found.pathways == expected.pathways


@pytest.mark.parametrize(
    ("source", "data", "cause"),
    [
        (P53, b"another file", "SHA256"),
        (P53, None, "404"),
        (MICROMASS, b"<html>Sign in</html>", "not a zip file"),
        (MICROMASS, zipped(CONTENTS | {files.LABELS: b"changed"}), "SHA256"),
    ],
    ids=["wrong checksum", "gone", "not an archive", "changed member"],
)
def test_a_failed_download_leaves_nothing(serve, source, data, cause):
    serve(source, data)
    with pytest.raises(OSError, match=cause):
        datasets.fetch()
    assert list(datasets.folder().iterdir()) == []


def test_one_failure_does_not_stop_the_others(serve, monkeypatch, capsys):
    serve(P53, None)
    serve(MICROMASS, zipped(CONTENTS))
    monkeypatch.setattr("sys.argv", ["datasets"])
    with pytest.raises(SystemExit, match="1"):
        command.main()
    assert "Could not fetch p53/" in capsys.readouterr().err
    assert written() == sorted(CONTENTS)


@pytest.mark.parametrize(
    "damaged",
    [b"", CONTENTS[files.SPECTRA][:-9], CONTENTS[files.SPECTRA].replace(b";", b",")],
    ids=["empty", "cut short", "commas"],
)
def test_a_file_that_is_there_is_kept_and_checked(serve, damaged):
    serve(MICROMASS, zipped(CONTENTS))
    (path := datasets.folder() / files.SPECTRA).parent.mkdir(parents=True)
    path.write_bytes(damaged)
    datasets.fetch()
    assert path.read_bytes() == damaged
    with pytest.raises(ValueError, match=r"pure_spectra_matrix\.csv.*Delete it"):
        datasets.micromass()


@pytest.mark.parametrize("load", [datasets.p53, datasets.micromass])
def test_missing_data_name_the_command(load, tmp_path, monkeypatch):
    monkeypatch.setenv("CVXNORMS_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"python -m cvxnorms\.datasets"):
        load()


def test_the_cache_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("CVXNORMS_DATA", "")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    assert datasets.folder() == tmp_path / "cvxnorms"


def test_the_checksums_are_those_of_the_published_files():
    for name, sha256 in download.MICROMASS_SHA256.items():
        assert hashlib.sha256(data_file(name).read_bytes()).hexdigest() == sha256


def test_pitprops_is_the_table_that_r_ships():
    exported = pd.read_csv(data_file("pitprops.csv"))
    pd.testing.assert_frame_equal(datasets.pitprops(), exported.set_axis(exported.columns))
