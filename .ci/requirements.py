"""Print what the tests need, one a line. With `oldest`, pin each dependency to its lower bound.

Needs Python 3.11 or later.
"""

import sys
from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    print(requirement.replace(">=", "==", 1) if sys.argv[1:] == ["oldest"] else requirement)
print(*project["optional-dependencies"]["test"], sep="\n")
