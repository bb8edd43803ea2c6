"""Downloads, from a server of the test's own."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Barrier, Thread

import pytest

from thanos_gnn.harness.datasets import download
from thanos_gnn.harness.errors import UserError

CONTENTS = b"1 2\n3 4\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/absent" else 200)
        self.send_header("Content-Length", len(CONTENTS) + 12 * (self.path == "/cut"))
        self.end_headers()
        self.wfile.write(CONTENTS.replace(b"4", b"5") if self.path == "/changed" else CONTENTS)


@pytest.fixture
def served(monkeypatch, tmp_path_factory):
    """In place of the folder's mock. Returns the server's address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address, checksums = f"http://127.0.0.1:{server.server_port}", tmp_path_factory.mktemp("list") / "checksums"
        checksum = hashlib.sha256(CONTENTS).hexdigest()
        checksums.write_text("".join(f"{address}/{name} {checksum}\n" for name in ("listed", "changed")))
        monkeypatch.setattr(download, "CHECKSUMS", checksums)
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield address
        server.shutdown()


@pytest.mark.parametrize("name", ["listed", "unlisted"])
def test_a_whole_file_arrives(name, served, tmp_path):
    download.require_files(tmp_path, {"edges.txt": f"{served}/{name}"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"edges.txt": CONTENTS}
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "edges.txt").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_of_several_that_miss_a_file_one_downloads_it(served, tmp_path, capsys, monkeypatch):
    all_miss_it, wait = Barrier(3, timeout=60), download.taking_turns
    monkeypatch.setattr(download, "taking_turns", lambda path: (all_miss_it.wait(), wait(path))[1])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(download.require_files, [tmp_path] * 3, [{"edges.txt": f"{served}/listed"}] * 3))
    assert capsys.readouterr().err.count("GET /listed") == 1


def test_a_download_shows_its_progress(served, tmp_path, capsys):
    download.require_files(tmp_path, {"edges.txt": f"{served}/listed"})
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("cut", "12 more expected"), ("changed", "SHA256"), ("absent", "404")])
def test_a_bad_download_names_its_cause_and_leaves_nothing(name, cause, served, tmp_path):
    with pytest.raises(UserError, match=rf"(?s){cause}.*put edges\.txt in"):
        download.require_files(tmp_path, {"edges.txt": f"{served}/{name}"})
    assert list(tmp_path.iterdir()) == []
