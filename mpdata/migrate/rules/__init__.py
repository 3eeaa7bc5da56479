"""One rule per file. Each has ``find(survey)``, which yields a ``Fault`` for what it sees."""

from mpdata.migrate.rules import (
    accelerators,
    attribute_errors,
    changed_globals,
    held_handles,
    local_code,
    main_code,
    main_guard,
    random_state,
    shared_handles,
    string_ids,
    unpicklable,
    unsharded,
)

RULES = (
    held_handles.find,
    shared_handles.find,
    local_code.find,
    main_code.find,
    attribute_errors.find,
    main_guard.find,
    random_state.find,
    unsharded.find,
    accelerators.find,
    string_ids.find,
    unpicklable.find,
    changed_globals.find,
)
