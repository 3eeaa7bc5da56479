import json
import os
import subprocess
import sys
import threading

import pytest

from mpdata.cli import main
from tests.helpers import ROOT, python, script
from tests.scanning.making import cut, picture, sound


def test_the_status_tells_clean_data_from_bad(tmp_path, capsys):
    picture(tmp_path / "good.jpg")
    assert main(["scan", str(tmp_path)]) == 0
    assert "No errors" in capsys.readouterr().out
    bad, page = cut(picture(tmp_path / "bad.jpg")), tmp_path / "scan.html"
    assert main(["scan", str(tmp_path), "--json", "--html", str(page)]) == 1
    assert [error["path"] for error in json.loads(capsys.readouterr().out)["errors"]] == [str(bad)]
    assert "bad.jpg" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ["absent\x1b[2J"],
        [".", "--workers", "0"],
        [".", "--html", "absent/scan.html"],
        [".", "--html", "."],
        [".", "--html", "a.wav"],
    ],
)
def test_misuse_is_one_message_and_status_2(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    before = sound(tmp_path / "a.wav").read_bytes()
    assert main(["scan", *arguments]) == 2
    out, err = capsys.readouterr()
    assert not out and err.startswith("mpdata: ") and "\x1b" not in err
    assert (tmp_path / "a.wav").read_bytes() == before


def test_help_and_usage_errors_do_not_load_torch():
    result = python("-X", "importtime", "-m", "mpdata", check=False)
    assert result.returncode == 2
    assert "usage: mpdata" in result.stderr
    assert "torch" not in result.stderr


def test_a_closed_pipe_gives_no_traceback_and_keeps_the_page(tmp_path):
    sound(tmp_path / "a.wav")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "mpdata", "scan", tmp_path, "--html", tmp_path / "scan.html"]
    result = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE, timeout=200)
    os.close(writing)
    assert result.returncode not in (0, 1)
    assert b"Traceback" not in result.stderr and b"Exception ignored" not in result.stderr
    assert (tmp_path / "scan.html").exists()


def test_ctrl_c_stops_the_threads_and_writes_no_page(tmp_path, monkeypatch, capsys):
    def interrupted(items, label):
        yield from items[:1]
        raise KeyboardInterrupt

    for n in range(50):
        sound(tmp_path / f"{n}.wav", 80)
    monkeypatch.setattr("mpdata.datasets.indexing.progress", interrupted)
    assert main(["scan", str(tmp_path), "--html", str(tmp_path / "scan.html")]) == 130
    assert capsys.readouterr().err == "mpdata: interrupted\n"
    assert not [thread for thread in threading.enumerate() if "mpdata-scan" in thread.name]
    assert not (tmp_path / "scan.html").exists()


def test_an_unguarded_script_scans_with_a_progress_bar(tmp_path):
    sound(tmp_path / "a.wav")
    source = """
        import mpdata, mpdata.datasets.indexing
        mpdata.datasets.indexing.QUIET_SECONDS = 0
        print(mpdata.scan(".", workers=2).ok)
    """
    result = script(tmp_path, source)
    assert result.stdout == "True\n"
    assert "Decoding audio" in result.stderr
