"""Finding the guards in the source, and switching one off.

A guard is the statement with a line that ends in `# guard: ID`:

    if, while, except   taken when its body runs; off when its body never does
    for                 taken when its body runs; off when the whole loop is gone
    with                taken when it is entered; off when only its body is left
    return, assignment  taken when it runs; off when its value is unguarded (see `_unguarded`)
    anything else       taken when it runs; off when it is `pass`
"""

import ast
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path

_BRANCHES = (ast.If, ast.While, ast.For, ast.ExceptHandler)


@dataclass(frozen=True)
class Guard:
    threat: str
    path: Path
    line: int
    taken_lines: range


def find_guards(source):
    guards = []
    for path in sorted(Path(source).rglob("*.py")):
        module = ast.parse(path.read_text())
        with path.open("rb") as file:
            comments = [t for t in tokenize.tokenize(file.readline) if t.type == tokenize.COMMENT]
        for comment in comments:
            if tag := re.fullmatch(r"# guard: (\S+)", comment.string):
                node = _statement_at(module, comment.start[0], path)
                first = node.body[0] if isinstance(node, _BRANCHES) else node
                if first is not node and first.lineno == node.lineno:
                    raise ValueError(f"{path}:{node.lineno}: a guard's body needs its own line")
                lines = range(first.lineno, first.end_lineno + 1)
                guards.append(Guard(tag[1], path, node.lineno, lines))
    return guards


def without(guard):
    """The text of the guard's file, with the guard switched off."""
    module = ast.parse(guard.path.read_text())
    target = _statement_at(module, guard.line, guard.path)

    class SwitchOff(ast.NodeTransformer):
        def visit(self, node):
            if node is not target:
                return self.generic_visit(node)
            if isinstance(node, ast.If | ast.While):
                node.test = ast.Constant(False)
            elif isinstance(node, ast.ExceptHandler):
                node.type = ast.Tuple([], ast.Load())
            elif _has_one_value(node) and (plain := _unguarded(node.value)):
                node.value = plain
            else:
                return node.body if isinstance(node, ast.With | ast.AsyncWith) else ast.Pass()
            return node

    return ast.unparse(SwitchOff().visit(module))


def _has_one_value(node):
    if isinstance(node, ast.Assign):
        return not isinstance(node.targets[0], ast.Tuple)
    # Returning either of two values is itself the guard, so that is switched off as a whole.
    return isinstance(node, ast.Return) and not isinstance(node.value, ast.IfExp)


def _unguarded(value):
    """`safer(x, ...)` becomes `x`, passing over lambdas. `x if condition else y` becomes `y`."""
    if isinstance(value, ast.IfExp):
        return value.orelse
    if not isinstance(value, ast.Call):
        return None
    data = [argument for argument in value.args if not isinstance(argument, ast.Lambda)]
    return data[0] if data else None


def _statement_at(module, line, path):
    """The innermost statement that spans `line`, since a formatter may move a tag down."""
    statements = (n for n in ast.walk(module) if isinstance(n, ast.stmt | ast.ExceptHandler))
    spanning = [node for node in statements if node.lineno <= line <= node.end_lineno]
    if not spanning or isinstance(spanning[-1], ast.FunctionDef | ast.AsyncFunctionDef):
        raise ValueError(f"{path}:{line}: a guard's tag belongs on a statement")
    return spanning[-1]
