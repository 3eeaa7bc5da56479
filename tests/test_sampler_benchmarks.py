"""The benchmarks of the samplers run at tiny sizes."""

import importlib.util

import pytest

from benchmarks import lengths
from tests.helpers import needs_fork


def test_lengths_are_judged_by_their_padding():
    values = lengths.random_lengths(500)
    one_each = lengths.table_row("mpdata", values, lambda: [*values.argsort()[::-1, None]], 1)
    at_once = lengths.table_row("mpdata", values, lambda: [list(range(500))], 1)
    assert "| 0.00% |" in one_each.replace("-0", "0") and at_once.endswith("| missed |")
    assert "| 500 |" in lengths.table_row("mpdata", values, lengths.with_mpdata(values), 1)


@needs_fork
@pytest.mark.skipif(not importlib.util.find_spec("pyarrow"), reason="it needs pyarrow")
def test_both_sides_give_the_audio_in_parquet(monkeypatch, capsys):
    from benchmarks import parquet

    monkeypatch.setattr(parquet, "GROUP_ROWS", 2)
    parquet.main(
        ["--by-hand", "--clips=8", "--repeats=1", "--only=wav-clips", "--only=flac-chunks"]
    )
    assert capsys.readouterr().out.count("| pyarrow and soundfile, in order |") == 2
