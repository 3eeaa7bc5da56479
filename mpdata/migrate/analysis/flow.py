"""Where a value may come from: traced back through names, containers, returns and arguments."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from mpdata.migrate.analysis import classes, names, nodes
from mpdata.migrate.analysis.names import EACH, Binding, Steps

MAX_VISITS = 400  # nodes visited for one value, so that tangled code is still checked quickly
_COPIES = ("list", "tuple", "sorted", "set", "reversed")
# Calls whose result holds their arguments.
_WRAPPERS = re.compile(
    r"(^|\.)(\w*Compose|Lambda|Random(Apply|Choice|Order)|OneOf|partial|defaultdict"
    r"|\w*Subset|random_split|(Concat|Chain|Stack)Dataset|worker_safe)$"
)


class Origin(NamedTuple):
    """The value is, or contains, ``node`` after ``steps``. It passed through ``route``."""

    node: ast.AST
    steps: Steps
    route: tuple[ast.AST, ...]


AttributeValue = tuple[str, Binding, Origin]
Traced = Iterator[tuple[ast.AST, Steps]]


def origins(node: ast.AST | None, steps: Steps = ()) -> list[Origin]:
    """Every expression that the value passes through, other than plain names."""
    found, seen = [], set()
    queue = [Origin(node, steps, ())] if node else []
    for origin in queue:
        if origin[:2] in seen or len(origin.steps) > 6:
            continue
        seen.add(origin[:2])
        if len(seen) > MAX_VISITS:
            break
        if not isinstance(origin.node, ast.Name):
            found.append(origin)
        route = (*origin.route, origin.node)
        queue += [Origin(*earlier, route) for earlier in _trace_back(origin.node, origin.steps)]
    return found


def values(*expressions: ast.AST | None) -> list[ast.AST]:
    """The nodes whose result one of these expressions may be, or contain."""
    return [origin.node for node in expressions for origin in origins(node) if not origin.steps]


def constants(node: ast.AST | None) -> list[object]:
    return [value.value for value in values(node) if isinstance(value, ast.Constant)]


def strings(node: ast.AST | None) -> list[str]:
    """The string literals that go into a value, such as ".npz" in ``join(root, name + ".npz")``."""
    parts = nodes.find(ast.Constant, *(v for v in values(node) if isinstance(v, ast.expr)))
    return [part.value for part in parts if isinstance(part.value, str)]


def instances(*expressions: ast.AST) -> list[ast.ClassDef]:
    """The classes with available source that these expressions may be instances of."""
    return [cls for cls in map(classes.instantiated, values(*expressions)) if cls]


@nodes.cached
def attribute_values(cls: ast.ClassDef) -> list[AttributeValue]:
    """Each attribute of the instances, with each place that its value may come from."""
    found = [(name, b) for name, bindings in classes.attributes(cls).items() for b in bindings]
    return [(name, b, origin) for name, b in found for origin in origins(b.value, b.steps)]


def _trace_back(node: ast.AST, steps: Steps) -> Traced:
    """The nodes that a value comes from directly, each with the steps that lead to the value."""
    if isinstance(node, ast.Name | ast.Attribute):
        found = live_bindings(node)
        for _, value, first_steps, is_element in found:
            sources = _elements([value], steps) if is_element else [(value, steps)]
            yield from ((earlier, (*first_steps, *rest)) for earlier, rest in sources)
        if isinstance(node, ast.Attribute) and not found and not classes.own_attribute(node):
            yield node.value, (("attr", node.attr), *steps)
    elif isinstance(node, ast.alias) and (imported := names.Import(node)).name:
        found = names.top_level(imported.file(), imported.name)
        yield from ((binding.value, steps) for binding in found if not binding.steps)
    elif isinstance(node, ast.arg):
        yield from ((value, steps) for value in _passed_values(node) if value)
    elif isinstance(node, ast.Subscript):
        yield node.value, (("item", node.slice), *steps)
    elif isinstance(node, ast.IfExp):
        yield from ((node.body, steps), (node.orelse, steps))
    elif isinstance(node, ast.BoolOp):
        yield from ((value, steps) for value in node.values)
    elif isinstance(node, ast.NamedExpr):
        yield node.value, steps
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        yield from _elements(node.elts, steps, range(len(node.elts)))
    elif isinstance(node, ast.Dict) and steps[:1] != (EACH,):
        yield from _elements(node.values, steps, [getattr(key, "value", None) for key in node.keys])
    elif isinstance(node, ast.ListComp | ast.SetComp):
        yield from _elements([node.elt], steps)
    elif isinstance(node, ast.DictComp) and steps[:1] != (EACH,):
        yield from _elements([node.value], steps)
    elif isinstance(node, ast.Call):
        yield from _call_results(node, steps)


def _elements(elements: Sequence[ast.AST], steps: Steps, keys: Sequence[object] = ()) -> Traced:
    """The elements of a container that the first step may select, each with the remaining steps."""
    kind, key = steps[0] if steps else EACH
    if kind == "item" and isinstance(key, ast.Constant) and key.value in keys:
        elements = [elements[keys.index(key.value)]]
    if kind in ("item", "each"):
        yield from ((element, steps[1:]) for element in elements)


def _call_results(call: ast.Call, steps: Steps) -> Traced:
    name, function = names.qualified(call.func) or nodes.dotted(call.func), called(call)
    if name in _COPIES:
        yield from ((value, (EACH, *rest)) for value, rest in _elements(call.args[:1], steps))
    elif name in ("dict", "collections.OrderedDict"):  # a positional argument is copied, not kept
        yield from _elements([keyword.value for keyword in call.keywords], steps)
    elif _WRAPPERS.search(name):
        yield from _elements(nodes.arguments(call), steps)
    elif isinstance(function, nodes.Function):
        yield from ((v, steps) for v in nodes.returned(function) if nodes.scope(v) is function)
    elif isinstance(call.func, ast.Attribute):
        yield call.func.value, (("call", call.func.attr), *steps)


def called(call: ast.Call) -> nodes.Definition | None:
    """The class, function or method of ``self`` that a call runs."""
    if isinstance(call.func, ast.Attribute) and (cls := classes.owner(call)):
        found = classes.methods(cls).get(call.func.attr, [])
        if classes.own_attribute(call.func):
            return next(iter(found), None)
        if "super" in nodes.identifiers(call.func.value):
            return next((method for method in found if nodes.scope(method) is not cls), None)
    return names.definition(call.func)


def live_bindings(node: ast.Name | ast.Attribute) -> list[Binding]:
    """The bindings of a name that may still be in effect where it is read."""
    found, outer = names.lookup(node) if nodes.dotted(node) else [], list(nodes.parents(node))
    statement = next((n for n in outer if isinstance(n, ast.stmt)), node)
    live: list[Binding] = []
    for binding in reversed(found):
        binder = binding.target
        while not isinstance(binder, ast.stmt | ast.comprehension | ast.arg):
            binder = nodes.parent(binder)
        if isinstance(binder, ast.comprehension):
            if nodes.parent(binder) in outer and binder.iter not in [node, *outer]:
                return [binding]
        elif nodes.scope(binding.target) is not nodes.scope(node) or isinstance(binder, ast.arg):
            live.append(binding)
        elif binder.lineno <= node.lineno and binder is not statement:
            live.append(binding)
            orelse = getattr(nodes.parent(binder), "orelse", [])
            beside = [n for n in outer if nodes.parent(n) is nodes.parent(binder)]
            always_runs = any((binder in orelse) == (n in orelse) for n in beside)
            if always_runs and not binding.is_element:
                return live
    if (attribute := classes.own_attribute(node)) and (cls := classes.owner(node)):
        live += [b for b in classes.attributes(cls).get(attribute, []) if b not in found]
    return live


def _passed_values(parameter: ast.arg) -> Iterator[ast.expr | None]:
    """What each call in the checked files passes for a parameter, or else its default."""
    function, spec = nodes.scope(parameter), cast(ast.arguments, nodes.parent(parameter))
    ordered = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    defaults.update(zip(ordered[::-1], spec.defaults[::-1], strict=False))
    is_self = parameter.arg in ("self", "cls")
    callers = _callers(function) if isinstance(function, nodes.Function) and not is_self else []
    if not callers:
        yield defaults.get(parameter)
    for call in callers:
        is_bound = ordered and ordered[0].arg in ("self", "cls")
        passes_self = call.args and nodes.dotted(call.args[0]) == "self"
        skipped = 1 if is_bound and not passes_self else 0
        position = ordered.index(parameter) - skipped if parameter in ordered else None
        given = nodes.argument(call, parameter.arg, position)
        yield given if given and not isinstance(given, ast.Starred) else defaults.get(parameter)


@nodes.cached
def _callers(function: nodes.Function) -> list[ast.Call]:
    cls, home = nodes.scope(function), nodes.source(function)
    is_init = function.name == "__init__" and isinstance(cls, ast.ClassDef)
    name = nodes.defined_name(cls if is_init else function)
    found = []
    for source in dict.fromkeys([home, *home.project.mentioning(rf"{name}([()]|\s+as\s)")]):
        # Calls are filtered by name first, as resolving them all would load every imported module.
        subclasses = [other.name for other in source.nodes(ast.ClassDef)] if is_init else []
        aliases = [alias.asname for alias in source.nodes(ast.alias) if alias.name == name]
        wanted = {name, function.name, *subclasses, *aliases}
        calls = [call for call in source.nodes(ast.Call) if nodes.last_name(call.func) in wanted]
        found += [call for call in calls if function in entered(call)]
    return found


def entered(call: ast.Call) -> list[nodes.Function]:
    """The function that a call enters, if it is known. For a class, that is its ``__init__``."""
    target = called(call)
    if isinstance(target, ast.ClassDef):
        return classes.resolve(target, "__init__")
    return [target] if target else []
