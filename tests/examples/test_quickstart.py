import re

from tests.helpers import ROOT, python


def test_each_case_fails_plain_then_works_and_leaves_no_files(tmp_path):
    result = python(ROOT / "examples" / "quickstart.py", "--workers", 1, cwd=tmp_path, fresh=True)
    open_file, dot_dict, notebook = re.findall(r"plain: +(.*)", result.stdout)
    assert re.match(r"TypeError: cannot pickle .*BufferedReader", open_file)
    assert re.match(r"KeyError: '__[gs]etstate__'", dot_dict)
    assert re.match(r"AttributeError: .*'PlainPeople'", notebook)
    for cure in ("mpdata.DataLoader", "mpdata base class"):
        cured = re.findall(rf"{cure}: works, (.*)", result.stdout)
        assert cured == ["[0, 1, 2, 3]", "[0, 10, 20, 30]", "[0, 1, 2, 3]"]
    assert "RecordError: 4 of 4" in result.stdout
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
