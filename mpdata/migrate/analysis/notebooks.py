"""The code cells of a notebook: reading them despite magics, and writing them back in place."""

import json
import re

# A cell under one of these magics still holds Python.
_PYTHON_CELL = re.compile(r"\s*%%(time|timeit|capture|prun|debug)\b")
_MAGIC = re.compile(
    r"""^(?P<head>[ \t]*(?:[\w.,() ]+=[ ]*(?=[%!]))?)
        (?P<magic>(?:[!?]|%+[A-Za-z])(?:\\\r?\n|[^\r\n])*
        |[\w.*]+\?\??(?=\s*$)
        |(?:pip|conda|cd|ls|cat|rm|mv|cp|mkdir)[ ]+[\w./~-][^\r\n]*)""",
    re.M | re.X,
)
_PLACEHOLDER = re.compile(r"\(_mpdata_magic_([0-9a-f]+)\s*\)")
_SOURCE_KEY = re.compile(r'(?<!\\)"source"\s*:\s*')


def code_cells(text: str) -> dict[int, str]:
    """The Python cells by number, counting every cell from 1. Bad input is a ``ValueError``."""
    try:
        notebook = json.loads(text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = {
            number: "".join(cell["source"])
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code" and language.lower().startswith("python")
        }
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is not a notebook of format 4") from None
    return {
        number: _dedented(code)
        for number, code in cells.items()
        if not code.lstrip().startswith("%%") or _PYTHON_CELL.match(code)
    }


def _dedented(code: str) -> str:
    """IPython takes the first line's indent off every line."""
    indent = re.match(r"(?:[ \t]*\r?\n)*([ \t]+)\S", code)
    return re.sub(f"(?m)^{indent[1]}", "", code) if indent else code


def mask(code: str, line: int) -> str:
    """Replace the magic at or just above ``line`` with a placeholder that Python can parse."""
    matches = [m for m in _MAGIC.finditer(code) if code.count("\n", 0, m.start()) < line]
    if not matches:
        return code
    start, end = matches[-1].span("magic")
    breaks = "\n" * code.count("\n", start, end)
    return f"{code[:start]}(_mpdata_magic_{code[start:end].encode().hex()}{breaks}){code[end:]}"


def unmask(code: str) -> str:
    return _PLACEHOLDER.sub(lambda match: bytes.fromhex(match[1]).decode(), code)


def with_cells(text: str, changed: dict[int, str]) -> str:
    """The notebook with new code in some cells. The rest of the text is unchanged."""
    wanted = json.loads(text)
    keys = _SOURCE_KEY.finditer(text)
    pieces, done = [], 0
    for number, cell in enumerate(wanted["cells"], 1):
        for key in keys:
            old, end = json.JSONDecoder().raw_decode(text, key.end())
            if old != cell.get("source"):
                continue  # this "source" key is in an output or in metadata
            if number in changed:
                code = changed[number]
                cell["source"] = code if isinstance(old, str) else re.findall(r".*\n|.+", code)
                new = _dump_like(text[key.end() : end], cell["source"], text.isascii())
                pieces += [text[done : key.end()], new]
                done = end
            break
    result = "".join([*pieces, text[done:]])
    if json.loads(result) != wanted:
        raise ValueError("its cells could not be told from its outputs")
    return result


def _dump_like(old: str, value: str | list[str], ascii_only: bool) -> str:
    """The value as JSON, laid out as the old one was."""
    layout = re.fullmatch(r"\[(\s*).*?(\s*)\]", old, re.S)
    if layout is None:
        return json.dumps(value, ensure_ascii=ascii_only)
    lines = [json.dumps(line, ensure_ascii=ascii_only) for line in value]
    return f"[{layout[1]}{(',' + layout[1]).join(lines)}{layout[2]}]"
