"""The globals, class attributes and library settings that a dataset's code depends on."""

from mpdata.process.spawn import libraries, reads, variables
from mpdata.process.spawn.summary import summarise

Shown = dict[str, tuple[bytes, str]]  # By name: a digest to compare, and a text for messages.


def shown(*roots: object) -> Shown:
    """What a loader would compare for these objects, without what workers fill in themselves."""
    found = reads.variables(part for root in roots for part in reads.held_by(root))
    settings = {
        str(key): (summarise(variable.value).digest_without_pid, variables.shown(variable.value))
        for key, variable in found.items()
        if not variable.is_set_in_workers or variable.is_set_elsewhere
    }
    for setting, value in libraries.current_settings().items():
        if setting.module in ("torch", "PIL.Image", "PIL.ImageFile"):
            name = f"{setting.module}.{setting.name}" + "()" * bool(setting.setter)
            settings[name] = repr(value).encode(), repr(value)
    return settings
