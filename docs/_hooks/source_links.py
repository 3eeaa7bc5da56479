"""A MkDocs hook for links that leave ``docs/``, such as ``../examples/train_reid.py``.

Such a link works in a checkout. So that it also works in the built manual, a linked script becomes
a page under ``source/``, and any other linked file is copied there.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()\.\./([^)#]+)")


def address(name: str) -> str:
    return f"source/{name}.md" if name.endswith(".py") else f"source/{name}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = files.documentation_pages()
    for name in sorted({name for page in pages for name in LINK.findall(page.content_string)}):
        if not (ROOT / name).is_file():
            continue  # MkDocs reports the broken link.
        content = (ROOT / name).read_bytes()
        if name.endswith(".py"):
            head = f"---\nsearch:\n  exclude: true\n---\n# `{name}`\n\n````python\n"
            content = head.encode() + content + b"````\n"
        files.append(File.generated(config, address(name), content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return LINK.sub(lambda link: address(link[1]), markdown)
