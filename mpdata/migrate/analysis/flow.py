"""Where a value may come from: traced back through names, containers, returns and arguments."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mpdata.migrate.analysis import calls, classes, names, nodes
from mpdata.migrate.analysis.names import EACH, Binding, Steps

MAX_VISITS = 300  # nodes visited for one value, so that tangled code is still checked quickly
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
    route: tuple[ast.AST, ...] = ()
    # The calls whose result is being traced. A parameter of theirs has that call's argument alone.
    inside: tuple[ast.Call, ...] = ()
    # The calls that passed the value as an argument, where any caller of the function could have.
    passed_by: tuple[ast.Call, ...] = ()


AttributeValue = tuple[str, Binding, Origin]
Traced = Iterator[tuple[ast.AST, Steps]]


def origins(node: ast.AST | None, steps: Steps = ()) -> list[Origin]:
    """Every expression that the value passes through, other than variables."""
    if node is None:
        return []
    return _search(Origin(node, steps)) if steps else _origins_of(node)


@nodes.cached
def _origins_of(node: ast.AST) -> list[Origin]:
    return _search(Origin(node, ()))


def _search(start: Origin) -> list[Origin]:
    queue, seen = [start], set()
    for origin in queue:
        for earlier in itertools.islice(_earlier(origin), MAX_VISITS - len(queue)):
            key = earlier.node, earlier.steps, earlier.inside, earlier.passed_by[-1:]
            if key not in seen and len(earlier.steps) <= 6 and earlier.node is not origin.node:
                seen.add(key)
                queue.append(earlier)
    return [one for one in queue if not isinstance(one.node, ast.Name) or not live(one.node)]


def values(*expressions: ast.AST | None) -> list[ast.AST]:
    """The nodes whose result one of these expressions may be, or contain."""
    found = (origin.node for node in expressions for origin in origins(node) if not origin.steps)
    return list(dict.fromkeys(found))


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


def is_outside(node: ast.AST) -> bool:
    """Whether it is a parameter that no checked file passes, so that it could be anything."""
    if not isinstance(node, ast.arg):
        return False
    function = nodes.scope(node)
    return not isinstance(function, nodes.Function) or not calls.callers(function)


def _earlier(origin: Origin) -> Iterator[Origin]:
    node, steps, route, inside, passed_by = origin
    route = (*route, node)
    if not isinstance(node, ast.arg):
        for value, rest in _trace_back(node, steps):
            if isinstance(node, ast.Call) and nodes.scope(value) is not nodes.scope(node):
                yield Origin(value, rest, route, (*inside[-3:], node), passed_by)
            else:
                yield Origin(value, rest, route, inside, passed_by)
        return
    function = nodes.scope(node)
    for depth, call in reversed(list(enumerate(inside))):
        if function in calls.entered(call):
            for value, rest in _bound(calls.passed(call, node), steps):
                yield Origin(value, rest, route, inside[:depth], passed_by)
            return
    if not isinstance(function, nodes.Function) or node.arg in ("self", "cls"):
        return
    for call in calls.callers(function):
        for value, rest in _bound(calls.passed(call, node), steps):
            yield Origin(value, rest, route, inside, (*passed_by, call))
    if not calls.callers(function):
        for value, rest in _bound(calls.default(node), steps):
            yield Origin(value, rest, route, inside, passed_by)


def _trace_back(node: ast.AST, steps: Steps) -> Traced:
    """The nodes that a value comes from directly, each with the steps that lead to the value."""
    if isinstance(node, ast.Name | ast.Attribute):
        yield from _bound(found := live(node), steps)
        if isinstance(node, ast.Attribute) and not found and not classes.own_attribute(node):
            yield node.value, (("attr", node.attr), *steps)
    elif isinstance(node, ast.alias) and (imported := names.Import(node)).name:
        found = names.top_level(imported.file(), imported.name)
        yield from _bound([binding for binding in found if not binding.steps], steps)
    elif isinstance(node, ast.Subscript):
        yield node.value, (("item", node.slice), *steps)
    elif isinstance(node, ast.Starred):
        yield node.value, (EACH, *steps)
    elif isinstance(node, ast.IfExp):
        yield from ((node.body, steps), (node.orelse, steps))
    elif isinstance(node, ast.BoolOp):
        yield from ((value, steps) for value in node.values)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        yield from _copied([node.left, node.right], steps)
    elif isinstance(node, ast.NamedExpr):
        yield node.value, steps
    elif isinstance(node, ast.withitem):
        yield node.context_expr, steps
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        is_exact = not any(isinstance(element, ast.Starred) for element in node.elts)
        yield from _elements(node.elts, steps, range(len(node.elts)) if is_exact else ())
    elif isinstance(node, ast.Dict) and steps[:1] != (EACH,):
        keys = [key.value if isinstance(key, ast.Constant) else None for key in node.keys]
        yield from _elements(node.values, steps, keys)
    elif isinstance(node, ast.ListComp | ast.SetComp):
        yield from _elements([node.elt], steps)
    elif isinstance(node, ast.DictComp) and steps[:1] != (EACH,):
        yield from _elements([node.value], steps)
    elif isinstance(node, ast.Call):
        yield from _call_results(node, steps)


def _bound(bindings: Iterable[Binding], steps: Steps) -> Traced:
    for _, value, first_steps, is_element, key in bindings:
        sources = _elements([value], steps, [key]) if is_element else [(value, steps)]
        yield from ((earlier, (*first_steps, *rest)) for earlier, rest in sources)


def _elements(elements: Sequence[ast.AST], steps: Steps, keys: Sequence[object] = ()) -> Traced:
    """The elements that the first step may select, each with the other steps. None is any key."""
    kind, key = steps[0] if steps else EACH
    if kind == "item" and isinstance(key, ast.Constant) and keys:
        pairs = zip(elements, keys, strict=True)
        elements = [element for element, its_key in pairs if its_key in (None, key.value)]
    if kind in ("item", "each"):
        yield from ((element, steps[1:]) for element in elements)


def _copied(containers: Sequence[ast.AST], steps: Steps) -> Traced:
    """For a new container, which has the elements of these but does not hold the containers."""
    return ((value, (EACH, *rest)) for value, rest in _elements(containers, steps))


def _call_results(call: ast.Call, steps: Steps) -> Traced:
    name, target = names.qualified(call.func) or nodes.dotted(call.func), calls.called(call)
    step, member = steps[0] if steps else EACH
    if name in _COPIES:
        yield from _copied(call.args[:1], steps)
    elif name in ("dict", "collections.OrderedDict"):  # a positional argument is copied, not kept
        given = call.keywords
        yield from _elements([one.value for one in given], steps, [one.arg for one in given])
    elif _WRAPPERS.search(name):
        yield from _elements(nodes.arguments(call), steps)
    elif isinstance(target, nodes.Function):
        yield from ((value, steps) for value in nodes.returned(target))
    elif isinstance(target, ast.ClassDef) and step == "attr":
        yield from _bound(classes.read_as(target, str(member)), steps[1:])
    elif isinstance(target, ast.ClassDef) and step == "call":
        methods = classes.resolve(target, str(member))
        yield from ((value, steps[1:]) for method in methods for value in nodes.returned(method))
    elif isinstance(call.func, ast.Attribute) and target is None:
        yield call.func.value, (("call", call.func.attr), *steps)


@nodes.cached
def live(node: ast.Name | ast.Attribute) -> list[Binding]:
    """The bindings of a name that may still be in effect where it is read."""
    found, is_complete = _live_in_scope(node)
    if not is_complete and (name := classes.own_attribute(node)) and (cls := classes.owner(node)):
        others = classes.read_as(cls, name)
        found += [b for b in others if nodes.scope(b.target) is not nodes.scope(node)]
    lists = [b for b in found if isinstance(b.value, ast.List | ast.Dict) and not b.is_element]
    return found + [added for binding in lists for added in _added_by_callees(binding.target)]


def _live_in_scope(node: ast.Name | ast.Attribute) -> tuple[list[Binding], bool]:
    """The live bindings in the node's own function, and whether one of them always runs."""
    bindings = names.lookup(node) if nodes.dotted(node) else []
    outer = list(nodes.parents(node)) if bindings else []
    statement = next((n for n in outer if isinstance(n, ast.stmt)), node)
    found: list[Binding] = []
    replacing: list[ast.AST] = []
    for binding in reversed(bindings):
        binder = binding.target
        while not isinstance(binder, ast.stmt | ast.comprehension | ast.arg):
            binder = nodes.parent(binder)
        if isinstance(binder, ast.comprehension):
            if nodes.parent(binder) in outer and binder.iter not in [node, *outer]:
                return [binding], True
        elif nodes.scope(binding.target) is not nodes.scope(node) or isinstance(binder, ast.arg):
            found.append(binding)
        elif binder.lineno <= node.lineno and binder is not statement:
            if any(_replaces(later, binder) for later in replacing):
                continue
            found.append(binding)
            if isinstance(binder, ast.Assign | ast.AnnAssign) and not binding.is_element:
                replacing.append(binder)
            orelse = getattr(nodes.parent(binder), "orelse", [])
            beside = [n for n in outer if nodes.parent(n) is nodes.parent(binder)]
            always_runs = any((binder in orelse) == (n in orelse) for n in beside)
            if always_runs and not binding.is_element:
                return found, True
    return found, False


def _replaces(later: ast.AST, earlier: ast.AST) -> bool:
    """Whether the later statement always runs after the earlier one, in an arm of an ``if``."""
    choice = nodes.parent(later)
    if not isinstance(choice, ast.If) or later is earlier:
        return False
    arm = choice.body if later in choice.body else choice.orelse
    if not any(outer in arm for outer in [earlier, *nodes.parents(earlier)]):
        return False
    is_tried = any(isinstance(outer, ast.Try) for outer in nodes.parents(choice))
    return not is_tried and not nodes.contains(ast.Break | ast.Continue, *arm)


@nodes.cached
def _added_by_callees(variable: ast.AST) -> list[Binding]:
    """The elements that functions put into a list or dict which is passed to them."""
    uses = names.reads(nodes.scope(variable)).get(nodes.dotted(variable), [])
    table = [(p, nodes.scope(p)) for use in uses for p in calls.receivers(use)]
    found = [names.bindings(nodes.source(p))[function, p.arg] for p, function in table]
    return [binding for bindings in found for binding in bindings if binding.is_element]
