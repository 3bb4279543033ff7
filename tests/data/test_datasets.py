import functools
import hashlib
import http.server
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from windlib.cli import main
from windlib.data import datasets
from windlib.errors import InputError


class FlakyHandler(http.server.SimpleHTTPRequestHandler):
    """Answers 503 once for each file named unavailable-*, which it then deletes."""

    def do_GET(self):
        if marker := next(Path(self.directory).glob("unavailable-*"), None):
            marker.unlink()
            self.send_error(503)
        else:
            super().do_GET()


@pytest.fixture
def mock_server(tmp_path, monkeypatch):
    """A server on loopback with two files, and a registry that points to it."""
    remote = tmp_path / "remote"
    remote.mkdir()
    handler = functools.partial(FlakyHandler, directory=remote)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    lines = []
    for name in ("a.csv", "b.csv"):
        (remote / name).write_text(name)
        digest = hashlib.sha256(name.encode()).hexdigest()
        lines.append(f"germany/{name} {digest} http://127.0.0.1:{server.server_port}/{name}")
    (tmp_path / "registry.txt").write_text("\n".join(lines))
    monkeypatch.setattr(datasets, "REGISTRY_FILE", tmp_path / "registry.txt")
    monkeypatch.setenv("WINDLIB_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    yield remote, tmp_path / "data" / "germany"
    server.shutdown()
    server.server_close()


def test_downloads_are_verified_and_a_corrupt_file_is_replaced(mock_server):
    _, local = mock_server
    assert not datasets.is_available("germany")
    assert main(["data"]) == 0
    assert datasets.is_available("germany")
    (local / "a.csv").write_text("corrupt")
    with pytest.raises(InputError, match=r"a\.csv does not have its published checksum"):
        datasets.get_verified_path("germany/a.csv")
    assert main(["data"]) == 0
    assert datasets.get_verified_path("germany/a.csv").read_text() == "a.csv"


@pytest.mark.parametrize(
    ("corrupt_file", "reason"), [(lambda path: path.write_text("x"), "checksum"), (lambda path: path.unlink(), "404")]
)
def test_a_failed_download_is_reported_and_leaves_no_file(mock_server, capsys, corrupt_file, reason):
    remote, local = mock_server
    corrupt_file(remote / "a.csv")
    assert main(["data"]) == 2
    message = capsys.readouterr().err.split("windlib: ")[-1]
    assert "germany/a.csv" in message
    assert reason in message
    assert [path.name for path in local.iterdir()] == ["b.csv"]


@pytest.mark.parametrize(("failure_count", "exit_status"), [(2, 0), (3, 2)])
def test_an_unavailable_server_is_retried_twice(mock_server, failure_count, exit_status):
    remote, _ = mock_server
    for index in range(failure_count):
        (remote / f"unavailable-{index}").touch()
    assert main(["data"]) == exit_status


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_downloads_follow_the_umask_and_the_user_cache_stays_private(mock_server, tmp_path, monkeypatch, umask, mode):
    monkeypatch.delenv("WINDLIB_DATA")
    monkeypatch.setattr(datasets, "USER_CACHE", tmp_path / "windlib")
    previous_umask = os.umask(umask)
    try:
        directory = datasets.download_datasets()
    finally:
        os.umask(previous_umask)
    assert (directory / "germany/a.csv").stat().st_mode & 0o777 == mode
    assert directory.parent.stat().st_mode & 0o777 == 0o700
