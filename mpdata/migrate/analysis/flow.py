"""Where a value may come from: back through names, containers, returns and arguments."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpdata.migrate.analysis import classes, names
from mpdata.migrate.analysis.names import EACH, FUNCTIONS, Binding, Step, remembered

MOST_VISITS = 400  # for one question, so that no tangle of names takes long
_COPIES = ("list", "tuple", "sorted", "set", "reversed")
# Calls whose result keeps its arguments.
_KEEPERS = re.compile(
    r"(^|\.)(\w*Compose|Lambda|Random(Apply|Choice|Order)|OneOf|partial|defaultdict"
    r"|\w*Subset|random_split|(Concat|Chain|Stack)Dataset|worker_safe)$"
)


class Origin(NamedTuple):
    """The value is ``node`` after ``steps``, or holds that. ``route`` is the names between."""

    node: Any
    steps: tuple[Step, ...]
    route: tuple[Any, ...]


def origins(node: Any, steps: tuple[Step, ...] = ()) -> list[Origin]:
    """Every expression that the value passes through, other than plain names."""
    found, seen = [], set()
    queue = [Origin(node, steps, ())]
    for origin in queue:
        if origin.node is None or origin[:2] in seen or len(origin.steps) > 6:
            continue
        seen.add(origin[:2])
        if len(seen) > MOST_VISITS:
            break
        if not isinstance(origin.node, ast.Name):
            found.append(origin)
        route = (*origin.route, origin.node)
        queue += [Origin(*back, route) for back in _back(origin.node, origin.steps)]
    return found


def values(node: Any) -> list[Any]:
    """The expressions whose result the value may be, or hold."""
    return [origin.node for origin in origins(node) if not origin.steps]


def constants(node: Any) -> list[Any]:
    return [value.value for value in values(node) if isinstance(value, ast.Constant)]


def texts(node: Any) -> list[str]:
    """The strings that go into a value, as those of ``join(root, name + ".npz")`` do."""
    parts = [
        inner
        for value in values(node)
        if isinstance(value, ast.expr)
        for inner in names.within(value)
    ]
    return [p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)]


def instances(node: Any) -> list[Any]:
    """The classes, of those whose source is at hand, that the value may be an instance of."""
    made = [names.definition(value.func) for value in values(node) if isinstance(value, ast.Call)]
    return [cls for cls in made if isinstance(cls, ast.ClassDef)]


Back = Iterator[tuple[Any, tuple[Step, ...]]]


def _back(node: Any, steps: tuple[Step, ...]) -> Back:
    if isinstance(node, ast.Name | ast.Attribute):
        found = reaching(node)
        for binding in found:
            if binding.inside:
                yield from (
                    (v, (*binding.steps, *rest)) for v, rest in _out([binding.value], steps)
                )
            else:
                yield binding.value, (*binding.steps, *steps)
        if isinstance(node, ast.Attribute) and not found and not classes.own_attribute(node):
            yield node.value, (("attr", node.attr), *steps)
    elif isinstance(node, ast.alias) and isinstance(node.parent, ast.ImportFrom):  # type: ignore[attr-defined]
        yield from ((binding.value, steps) for binding in _exported(node) if not binding.steps)
    elif isinstance(node, ast.arg):
        yield from ((value, steps) for value in _passed(node))
    elif isinstance(node, ast.Subscript):
        yield node.value, (("item", node.slice), *steps)
    elif isinstance(node, ast.IfExp):
        yield from ((node.body, steps), (node.orelse, steps))
    elif isinstance(node, ast.BoolOp):
        yield from ((value, steps) for value in node.values)
    elif isinstance(node, ast.NamedExpr):
        yield node.value, steps
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        yield from _out(node.elts, steps, list(range(len(node.elts))))
    elif isinstance(node, ast.Dict) and steps[:1] != (EACH,):
        yield from _out(node.values, steps, [getattr(key, "value", None) for key in node.keys])
    elif isinstance(node, ast.ListComp | ast.SetComp):
        yield from _out([node.elt], steps)
    elif isinstance(node, ast.DictComp) and steps[:1] != (EACH,):
        yield from _out([node.value], steps)
    elif isinstance(node, ast.Call):
        yield from _results(node, steps)


def _out(elements: list[Any], steps: tuple[Step, ...], keys: list[Any] | None = None) -> Back:
    """The elements of a container, with the step that takes one out used up."""
    kind, key = steps[0] if steps else EACH
    if kind == "item" and isinstance(key, ast.Constant) and keys and key.value in keys:
        elements = [elements[keys.index(key.value)]]
    if kind in ("item", "each"):
        yield from ((element, steps[1:]) for element in elements)


def _results(call: Any, steps: tuple[Step, ...]) -> Back:
    name = names.qualified(call.func) or names.dotted(call.func)
    function = called(call)
    if name in _COPIES:
        yield from ((value, (EACH, *rest)) for value, rest in _out(call.args[:1], steps))
    elif name in ("dict", "collections.OrderedDict"):  # it copies out of a positional argument
        yield from _out([keyword.value for keyword in call.keywords], steps)
    elif _KEEPERS.search(name):
        yield from _out(names.arguments(call), steps)
    elif isinstance(function, FUNCTIONS):
        returns = [node for node in names.within(function) if isinstance(node, ast.Return)]
        yield from ((node.value, steps) for node in returns if node.scope is function)  # type: ignore[attr-defined]
    elif isinstance(call.func, ast.Attribute):
        yield call.func.value, (("call", call.func.attr), *steps)


def called(call: Any) -> Any:
    """The class, function or own method that a call runs, or None."""
    cls = classes.owner(call)
    if cls is not None and isinstance(call.func, ast.Attribute):
        found = classes.methods(cls).get(call.func.attr, [])
        if classes.own_attribute(call.func):
            return next(iter(found), None)
        if "super" in names.words(call.func.value):
            return next((method for method in found if method.scope is not cls), None)
    return names.definition(call.func)


def reaching(node: Any) -> list[Binding]:
    """The bindings of a name that no later one has surely replaced by the time it is read."""
    found, outer = names.lookup(node) if names.dotted(node) else [], list(names.around(node))
    statement = next((n for n in outer if isinstance(n, ast.stmt)), node)
    kept: list[Binding] = []
    for binding in reversed(found):
        holder = next(n for n in [binding.target, *names.around(binding.target)] if _binds(n))
        if isinstance(holder, ast.comprehension):
            if holder.parent in outer and holder.iter not in [node, *outer]:  # type: ignore[attr-defined]
                return [binding]
        elif binding.target.scope is not node.scope or isinstance(holder, ast.arg):
            kept.append(binding)
        elif holder.lineno <= node.lineno and holder is not statement:
            kept.append(binding)
            always = holder in outer or any(_same_block(holder, n) for n in outer)
            if always and not binding.inside:
                return kept
    attribute, cls = classes.own_attribute(node), classes.owner(node)
    if attribute and cls is not None:
        kept += [b for b in classes.attributes(cls).get(attribute, []) if b not in found]
    return kept


def _binds(node: Any) -> bool:
    return isinstance(node, ast.stmt | ast.comprehension | ast.arg)


def _same_block(one: Any, other: Any) -> bool:
    otherwise = getattr(one.parent, "orelse", [])
    return one.parent is other.parent and (one in otherwise) == (other in otherwise)


def _exported(alias: Any) -> list[Binding]:
    statement, source = alias.parent, alias.source
    module = source.project.module(statement.module or "", source, statement.level)
    return names.bindings(module).get((module.tree, alias.name), []) if module else []


def _passed(parameter: Any) -> Iterator[Any]:
    """What each call in the checked files gives for a parameter, or else its default."""
    function, spec = parameter.scope, parameter.parent
    ordered = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(ordered[::-1], spec.defaults[::-1], strict=False))
    defaults.update(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    is_opaque = parameter.arg in ("self", "cls") or isinstance(function, ast.Lambda)
    callers = [] if is_opaque else _callers(function)
    if not callers:
        yield defaults.get(parameter)
    for call in callers:
        is_bound = ordered and ordered[0].arg in ("self", "cls")
        explicit = call.args and names.dotted(call.args[0]) == "self"
        skipped = 1 if is_bound and not explicit else 0
        position = ordered.index(parameter) - skipped if parameter in ordered else None
        given = names.argument(call, parameter.arg, position)
        yield given if given and not isinstance(given, ast.Starred) else defaults.get(parameter)


@remembered
def _callers(function: Any) -> list[Any]:
    is_init = function.name == "__init__" and isinstance(function.scope, ast.ClassDef)
    name = function.scope.name if is_init else function.name
    found = []
    for source in dict.fromkeys(
        [function.source, *function.source.project.mentioning(rf"{name}([()]|\s+as\s)")]
    ):
        # To resolve every call would load every module that the file imports.
        heirs = [cls.name for cls in source.nodes(ast.ClassDef)] if is_init else []
        aliases = [alias.asname for alias in source.nodes(ast.alias) if alias.name == name]
        wanted = {name, function.name, *heirs, *aliases}
        for call in source.nodes(ast.Call):
            target = called(call) if names.last_name(call.func) in wanted else None
            if is_init and isinstance(target, ast.ClassDef):
                target = classes.methods(target).get("__init__", [None])[0]
            if target is function:
                found.append(call)
    return found
