"""Giving each worker its own handle: which of ``worker_safe`` and ``lazy`` is safe, and where."""

import ast
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpdata.migrate.analysis import calls, classes, flow, held, names, nodes, openers
from mpdata.migrate.rewrite import edits, switching
from mpdata.migrate.rewrite.edits import Edit
from mpdata.process.kinds import HandleKind

if TYPE_CHECKING:
    import libcst as cst

_PREPARING = ("read", "seek", "set", "exec", "create", "grab")
_TESTS_AND_LOOPS = ast.Compare | ast.For | ast.comprehension | ast.If | ast.UnaryOp
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_CONDITIONAL = ast.IfExp | ast.BoolOp | ast.Lambda | _COMPREHENSIONS
_PURE = ("str", "int", "Path", "join", "format", "fspath", "expanduser", "abspath", "cpu")
_NEVER_FAIL = ("cv2.VideoCapture", "sqlite3.connect")  # They accept a path that does not exist.
_COMMENT = "# A missing file fails here."


def repair(handle: held.Handle) -> tuple[str, list[Edit]]:
    """The advice for a handle on an instance, and the edits that follow it if any are safe."""
    entry, call, kind, _, kept = handle
    if kind is openers.TRANSACTION:
        return (
            "Keep only the environment, as mpdata.lazy(lmdb.open, path, readonly=True, lock=False),"
            " and call begin() in __getitem__."
        ), []
    lazily = f"mpdata.lazy({ast.unparse(call.args[0] if held.is_lazy(call) else call.func)}, ...)"
    if kind is openers.SQLITE and any(_keeps_query(entry.cls, n) for n, _, o in kept if o.steps):
        return f"Keep only {lazily}, and run each query where its rows are read.", []
    uses = held.direct_uses(handle.binding, classes.uses(entry.cls, handle.attribute))
    if openers.is_read_in_order(kind, uses):
        return openers.IN_ORDER.format(lazily), []
    holder = classes.owner(handle.binding.target) or entry.cls
    decorating = switching.advice(f"put @mpdata.worker_safe on {holder.name}", entry.loaders)
    can_decorate = handle.reopens and not entry.pickles_itself
    if can_decorate and handle.is_opened_by_init:  # The parent's own use of it stays as it is.
        return decorating, edits.make_worker_safe(holder)
    if _suits_lazy_everywhere(handle):
        fix = f"Open it in each process: {lazily}."
        return fix, make_lazy(call, kind, fails_early=handle.is_opened_by_init)
    if can_decorate:
        return decorating, edits.make_worker_safe(holder)
    return f"Keep only a read-only {lazily}, and take what you need from it in __getitem__.", []


def _keeps_query(cls: ast.ClassDef, attribute: str) -> bool:
    """Whether a method may read a cursor that another has run: a reopened one has no rows."""
    uses = filter(nodes.is_read, classes.uses(cls, attribute))
    done = [(nodes.scope(use), nodes.last_name(nodes.parent(use))) for use in uses]
    running = {method for method, name in done if name.startswith("execute")}
    return any(method not in running and name != "close" for method, name in done)


def _suits_lazy_everywhere(handle: held.Handle) -> bool:
    if any(origin.steps for _, _, origin in handle.kept):
        return False
    uses = _final_uses(handle.call)
    # A lazy handle is opened afresh, so it would lose what the parent has read past or set up.
    if handle.kind in (openers.FILE, openers.SQLITE) or not handle.kind.reopens:
        in_worker = classes.worker_code(handle.entry.cls)
        early = [use for use in uses if nodes.scope(use) not in in_worker]
        early += [use for use in uses if nodes.scope(use) in classes.init_code(handle.entry.cls)]
        if any(nodes.last_name(nodes.parent(use)).startswith(_PREPARING) for use in early):
            return False
    return suits_lazy(handle.call, uses)


def _final_uses(call: ast.Call) -> list[ast.AST]:
    """Where a call's result is used, once variables, arguments and returns have passed it on."""
    queue: list[ast.AST] = [call]
    final = []
    for node in queue:
        following = _passed_to(node) if len(queue) < flow.MAX_VISITS else None
        final += [node] if following is None else []
        queue += [new for new in following or [] if new not in queue]
    return final


def _passed_to(node: ast.AST) -> Sequence[ast.AST] | None:
    """The expressions that get this one's value next, or None if it is not simply passed on."""
    outer, scope = nodes.parent(node), nodes.scope(node)
    if parameters := calls.receivers(node):
        return [use for parameter in parameters for use in _reads_of(parameter, parameter.arg)]
    if isinstance(outer, ast.Return) and isinstance(scope, nodes.Function):
        if nodes.is_decorated(scope, "property", "cached_property"):
            return _reads_of(outer, f"self.{scope.name}")
        return calls.callers(scope) or None
    if isinstance(outer, ast.IfExp) and node is not outer.test:
        return [outer]
    if is_collected := isinstance(outer, ast.List | ast.ListComp | ast.DictComp):
        outer = nodes.parent(outer)
    if isinstance(outer, ast.Assign) and len(outer.targets) == 1:
        target = outer.targets[0]
    elif isinstance(outer, ast.Call) and nodes.called_name(outer) == "append":
        target, is_collected = getattr(outer.func, "value", outer), True
    else:
        return None
    if isinstance(target, ast.Subscript):
        target, is_collected = target.value, True
    if not isinstance(target, ast.Name) and not classes.own_attribute(target):
        return None
    found = _reads_of(target, nodes.dotted(target))
    return list(filter(nodes.is_read, nodes.subscripts(found))) if is_collected else found


def _reads_of(place: ast.AST, name: str) -> Sequence[ast.AST]:
    """The reads of a variable, or of an attribute of ``self``, that is set at this place."""
    if name.startswith("self.") and (cls := classes.owner(place)):
        found = [*classes.uses(cls, name[5:]), *classes.outside_uses(cls, name[5:])]
        return list(filter(nodes.is_read, found))
    return names.reads(nodes.scope(place)).get(name, [])


def suits_lazy(call: ast.Call, uses: Sequence[ast.AST]) -> bool:
    """Whether ``lazy`` suits every use: none passes the handle on, tests its type or changes it."""
    if not openers.opened_by(openers.opener_name(call)) or openers.writes(call):
        return False
    inputs = flow.values(*nodes.arguments(call))
    if any(openers.kind_of(value) or nodes.called_name(value) == "fileno" for value in inputs):
        return False
    return all(map(_works_on_a_stand_in, uses))


def _works_on_a_stand_in(use: ast.AST) -> bool:
    outer = nodes.parent(use)
    if isinstance(outer, ast.Attribute | ast.Subscript) and outer.value is use:
        return nodes.is_read(outer)
    if isinstance(outer, ast.Call):
        return nodes.dotted(outer.func) in ("len", "list", "sorted", "enumerate", "print")
    is_set = isinstance(getattr(use, "ctx", None), ast.Store | ast.Del)
    return is_set or isinstance(outer, _TESTS_AND_LOOPS | ast.Expr)


def make_lazy(call: ast.Call, kind: HandleKind, fails_early: bool) -> list[Edit]:
    """Wrap the call. With ``fails_early``, also open the file once before, or change nothing."""
    wrapping = Edit(call, _wrap, needs_import=True)
    if not fails_early or openers.opener_name(call) in _NEVER_FAIL:
        return [wrapping]
    statement = nodes.statement(call)
    around = list(itertools.takewhile(lambda node: node is not statement, nodes.parents(call)))
    beside = [
        other for other in nodes.find(ast.Call, call, *around) if other not in [call, *around]
    ]
    has_room = isinstance(statement, ast.For) or edits.is_alone_on_its_line(statement)
    if not has_room or any(nodes.called_name(other) not in _PURE for other in beside):
        return []
    if any(isinstance(node, _CONDITIONAL) for node in around):
        return []
    trial = ast.unparse(call) + ".close()" * kind.reopens

    def try_first(old: "cst.SimpleStatementLine") -> "cst.FlattenSentinel[cst.BaseStatement]":
        import libcst as cst

        first = cst.parse_statement(f"{trial}  {_COMMENT}")
        first = first.with_changes(leading_lines=old.leading_lines)
        return cst.FlattenSentinel([first, old.with_changes(leading_lines=[])])

    return [wrapping, Edit(statement, try_first)]


def _wrap(old: "cst.Call") -> "cst.Call":
    import libcst as cst

    gap = old.whitespace_before_args
    if isinstance(gap, cst.ParenthesizedWhitespace):  # its comments stay after the bracket
        gap = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    else:
        gap = cst.SimpleWhitespace(" ")
    comma = cst.Comma(whitespace_after=gap) if old.args else cst.MaybeSentinel.DEFAULT
    opener = cst.Arg(old.func, comma=comma)
    return old.with_changes(func=cst.parse_expression("mpdata.lazy"), args=[opener, *old.args])
