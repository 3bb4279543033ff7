import pytest

from windlib.data.read import read_table


@pytest.fixture
def read(tmp_path):
    """Read texts, in which `¶` ends a line, as the files a.csv, b.csv and so on."""

    def read(*texts, saved_as="utf-8", **options):
        paths = [tmp_path / f"{name}.csv" for name in "abcd"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.replace("¶", "\n").encode(saved_as))
        return read_table(paths, **options)

    return read
