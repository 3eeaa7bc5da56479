import json

from tests.helpers import ROOT, python


def results(name, folder, *args):
    python(ROOT / "examples" / f"train_{name}.py", *args, "--workers", 1, cwd=folder)
    return json.loads((folder / "runs" / name / "results.json").read_text())


def test_digits_of_an_unheard_speaker_are_learned(tmp_path):
    found = results("digits", tmp_path, "--epochs", 8)
    assert found["before"] < 0.4 < 0.8 < found["after"]


def test_the_denoiser_raises_the_ratio_of_signal_to_noise(tmp_path):
    found = results("denoiser", tmp_path, "--steps", 20)
    assert abs(found["before"]) < 0.1
    assert found["after"] > 5
