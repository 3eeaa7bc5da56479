"""Which function a call enters, which calls enter a function, and what they pass to it."""

import ast
from typing import cast

from mpdata.migrate.analysis import classes, names, nodes
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.sources import Source


@nodes.cached
def called(call: ast.Call) -> nodes.Definition | None:
    """The class, function or method of ``self`` that a call runs."""
    if isinstance(call.func, ast.Attribute) and (cls := classes.owner(call)):
        found = classes.methods(cls).get(call.func.attr, [])
        if classes.own_attribute(call.func):
            return next(iter(found), None)
        if classes.is_super(call.func.value):
            return next((method for method in found if nodes.scope(method) is not cls), None)
    return names.definition(call.func)


def entered(call: ast.Call) -> list[nodes.Function]:
    """The function that a call enters, if it is known. For a class, that is its ``__init__``."""
    target = called(call)
    if isinstance(target, ast.ClassDef):
        return classes.resolve(target, "__init__")
    return [target] if target else []


@nodes.cached
def _by_name(source: Source) -> dict[str, list[ast.Call]]:
    """The calls of a file, by the last name of what they call, and by its name before ``as``."""
    table: dict[str, list[ast.Call]] = {}
    imported = {alias.asname: alias.name for alias in source.nodes(ast.alias) if alias.asname}
    for call in source.nodes(ast.Call):
        name = nodes.last_name(call.func)
        table.setdefault(imported.get(name, name), []).append(call)
    return table


@nodes.cached
def callers(function: nodes.Function) -> list[ast.Call]:
    """The calls of a function in the checked files, apart from tests that start no workers."""
    cls, home = nodes.scope(function), nodes.source(function)
    is_init = function.name == "__init__" and isinstance(cls, ast.ClassDef)
    name = nodes.defined_name(cls if is_init else function)
    files = home.project.using(name)
    if isinstance(cls, ast.ClassDef):  # Many classes have a method of this name.
        files = [file for file in home.project.using(cls.name) if name in file.code]
    elif not nodes.is_top_level(function):
        files = []
    found = []
    for source in dict.fromkeys([home, *files]):
        if source is not home and source.is_test and "num_workers" not in source.code:
            continue
        # Calls are picked by name first, as resolving them all would load every imported module.
        makers = ["cls", *(other.name for other in source.nodes(ast.ClassDef))] if is_init else []
        for wanted in dict.fromkeys([name, function.name, *makers]):
            found += [
                call for call in _by_name(source).get(wanted, []) if function in entered(call)
            ]
    return found


def default(parameter: ast.arg) -> list[Binding]:
    """The default value of a parameter, if it has one."""
    spec = cast(ast.arguments, nodes.parent(parameter))
    defaults = dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    defaults.update(zip([*spec.posonlyargs, *spec.args][::-1], spec.defaults[::-1], strict=False))
    return [Binding(parameter, value)] if (value := defaults.get(parameter)) else []


def passed(call: ast.Call, parameter: ast.arg) -> list[Binding]:
    """What a call may pass for a parameter, also through ``*args`` and ``**kwargs``."""
    spec = cast(ast.arguments, nodes.parent(parameter))
    ordered = _filled_in_order(call, spec)
    options = [keyword.value for keyword in call.keywords if keyword.arg is None]
    if parameter is spec.kwarg:
        named = {None, *(other.arg for other in [*ordered, *spec.kwonlyargs])}
        rest = [keyword for keyword in call.keywords if keyword.arg not in named]
        found = [Binding(parameter, keyword.value, (), True, keyword.arg) for keyword in rest]
        return found + [Binding(parameter, table) for table in options]
    if parameter is spec.vararg:
        extra = enumerate(call.args[len(ordered) :])
        return [
            Binding(parameter, value.value)
            if isinstance(value, ast.Starred)
            else Binding(parameter, value, (), True, position)
            for position, value in extra
        ]
    if value := nodes.argument(call, parameter.arg):
        return [Binding(parameter, value)]
    found = [Binding(parameter, table, names.item(parameter.arg)) for table in options]
    for position, value in enumerate(call.args if parameter in ordered else []):
        ahead = ordered.index(parameter) - position
        if isinstance(value, ast.Starred):
            found.append(Binding(parameter, value.value, names.item(ahead)))
            break
        if ahead == 0:
            return [Binding(parameter, value)]
    return found + default(parameter)


def _filled_in_order(call: ast.Call, spec: ast.arguments) -> list[ast.arg]:
    """The parameters that the call's positional arguments go to."""
    ordered = [*spec.posonlyargs, *spec.args]
    first = ordered[0].arg if ordered else ""
    through_class = isinstance(call.func, ast.Attribute) and names.definition(call.func.value)
    is_bound = first == "cls" or (first == "self" and not through_class)
    return ordered[1:] if is_bound or classes.instantiated(call) else ordered


def receivers(argument: ast.AST) -> list[ast.arg]:
    """The parameter that an expression is passed for, if it is the argument of a known function."""
    call = nodes.parent(argument)
    call = nodes.parent(call) if isinstance(call, ast.keyword) else call
    if not isinstance(call, ast.Call) or call.func is argument:
        return []
    specs = [function.args for function in entered(call)]
    named = [one for spec in specs for one in [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]]
    return [one for one in named if Binding(one, argument) in passed(call, one)]
