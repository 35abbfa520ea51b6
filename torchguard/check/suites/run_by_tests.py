"""Whether a suite's tests run a given statement once flags are frozen, by tracing its callers."""

import ast
import re
from collections.abc import Callable, Mapping

from torchguard.analysis.tree.python_ast import Function
from torchguard.check.suites import arguments
from torchguard.check.suites.last_word import last_word
from torchguard.check.suites.references import ParsedFile, References
from torchguard.model.idioms import is_conftest

_RUN_BY_PYTEST = re.compile(
    r"test.*|runTest|(async)?(setup|teardown)(_?(module|class|method|function))?", re.IGNORECASE
)
_RUN_UNNAMED = re.compile(r"__\w+__|forward")
_STARTS_A_PROCESS = re.compile(r"spawn|process(es)?($|_test)", re.IGNORECASE)


class RunByTests:
    """Make one for each query: in a cycle of calls, answers depend on where the search began."""

    def __init__(
        self,
        mentions: References,
        loaded_frozen: Mapping[str, bool],
        only: ParsedFile | None = None,
    ) -> None:
        """`only`: the one file whose tests count."""
        self._mentions, self._loaded_frozen, self._only = mentions, loaded_frozen, only
        self._answers: dict[object, bool] = {}

    def runs(self, file: ParsedFile, node: ast.AST) -> bool:
        inner = node
        for outer in file.ancestors(node):
            if not all(self._may_be(file, *test) for test in arguments.tests_before(inner, outer)):
                return False
            if isinstance(outer, Function) or (
                isinstance(outer, ast.ClassDef) and inner not in outer.body
            ):
                return self._is_used(file, outer)
            # Such a child imports its own module anew, and no other test file.
            is_argument = isinstance(outer, ast.Call) and inner is not outer.func
            if is_argument and _STARTS_A_PROCESS.search(last_word(outer)):
                return False
            inner = outer
        return self._runs_from_top_level(file, node)

    def _once(self, question: object, answer: Callable[[], bool]) -> bool:
        if question not in self._answers:
            self._answers[question] = False
            self._answers[question] = answer()
        return self._answers[question]

    def _runs_from_top_level(self, file: ParsedFile, node: ast.AST) -> bool:
        """A name that is only put in a table runs when the table is used."""
        around = [node, *file.ancestors(node)]
        actions = isinstance(node, ast.stmt) or any(isinstance(n, ast.Call) for n in around)
        if actions and self._loaded_frozen.get(file.path):
            return True
        match next(n for n in around if isinstance(n, ast.stmt)):
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                users = (m for m in self._mentions.of_name(file, name) if not _is_import(m[1]))
                return self._once((file, name), lambda: any(self.runs(*user) for user in users))
        return False

    def _is_used(self, file: ParsedFile, definition: Function | ast.ClassDef) -> bool:
        return self._once(definition, lambda: self._find_use(file, definition))

    def _find_use(self, file: ParsedFile, definition: Function | ast.ClassDef) -> bool:
        name, class_ = definition.name, file.parents[definition]
        is_fixture = "fixture" in map(last_word, definition.decorator_list)
        holds_tests = file.is_test and self._only in (None, file)
        if isinstance(definition, ast.ClassDef):
            if holds_tests and (name.startswith("Test") or _has_tests(definition)):
                return True
        elif isinstance(class_, ast.ClassDef):
            if not self._is_used(file, class_):
                return False
            if name == "__init__" and not file.is_test:
                return self._is_made(file, class_)
            is_hook = _RUN_BY_PYTEST.fullmatch(name) and name not in ("setup", "teardown")
            if is_fixture or is_hook or _RUN_UNNAMED.fullmatch(name):
                return True
        elif holds_tests and (is_fixture or _RUN_BY_PYTEST.fullmatch(name)):
            return True
        return any(
            is_fixture and user.is_test if _is_import(node) else self.runs(user, node)
            for user, node in self._mentions.of(file, definition)
        )

    def _is_made(self, file: ParsedFile, class_: ast.ClassDef) -> bool:
        """A class that is only named, as in an annotation or ``Class.Config``, is not called."""

        def makes(user: ParsedFile, node: ast.AST) -> bool:
            parent = user.parents[node]
            if isinstance(parent, ast.ClassDef):
                return (self._is_used if user.is_test else self._is_made)(user, parent)
            return getattr(parent, "func", None) is node and self.runs(user, node)

        users = self._mentions.of(file, class_)
        return self._once((class_, "made"), lambda: any(makes(*user) for user in users))

    def _may_be(self, file: ParsedFile, test: ast.expr, outcome: bool) -> bool:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self._may_be(file, operand, not outcome)
            case ast.BoolOp(op, operands):
                needed = all if isinstance(op, ast.And) == outcome else any
                return needed(self._may_be(file, operand, outcome) for operand in operands)
            case ast.Compare(ast.Name("__name__"), [ast.Eq() | ast.NotEq() as compared]):
                return isinstance(compared, ast.NotEq) == outcome
        root = test
        while isinstance(root, ast.Attribute):
            root = root.value
        is_given = isinstance(root, ast.Name) and arguments.function_with(file, root, root.id)
        return not (outcome and is_given) or self._is_true(file, test)

    def _is_true(self, file: ParsedFile, value: ast.expr | None) -> bool:
        """Whether the tests visibly make it true."""
        return self._once(value, lambda: self._find_truth(file, value))

    def _find_truth(self, file: ParsedFile, value: ast.expr | None) -> bool:
        match value:
            case ast.Constant(constant):
                return bool(constant)
            case ast.Name(name) if function := arguments.function_with(file, value, name):
                return self._is_passed(file, function, name)
            case ast.Name(name):
                scopes = [s for s in file.ancestors(value) if isinstance(s, Function | ast.Module)]
                assigned = arguments.values_named([n for s in scopes for n in s.body], name)
                return any(self._is_true(file, other) for other in assigned)
            case ast.Attribute(base, name):
                classes = [s for s in file.ancestors(value) if isinstance(s, ast.ClassDef)]
                own = list(ast.walk(classes[0])) if classes and last_word(base) == "self" else []
                return any(
                    self._is_true(file, v) for v in arguments.values_named(own, name)
                ) or any(
                    self._is_true(test, other) and self._runs_for(test, file, value)
                    for test in self._mentions.files_with(name)
                    if test.is_test and self._only in (None, test)
                    for other in arguments.values_named(test.nodes, name)
                )
        return False

    def _runs_for(self, test: ParsedFile, file: ParsedFile, node: ast.AST) -> bool:
        """A value that one test file sets says nothing of the code that only another reaches."""
        if self._only or is_conftest(test.path):
            return True
        return RunByTests(self._mentions, self._loaded_frozen, test).runs(file, node)

    def _is_passed(self, file: ParsedFile, function: Function, parameter: str) -> bool:
        if any(self._is_true(file, value) for value in arguments.parametrized(function, parameter)):
            return True
        default = arguments.parameters(function)[parameter]
        for user, node in self._mentions.of(file, function):
            call = user.parents[node]
            is_called = getattr(call, "func", None) is node
            value = arguments.given(call if is_called else None, function, parameter)
            if _is_import(node) or not self._is_true(file if value is default else user, value):
                continue
            if self.runs(user, node):
                return True
        return False


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.alias)


def _has_tests(class_: ast.ClassDef) -> bool:
    """Its own, or those of a base that is named for them."""
    return any("Test" in last_word(base) for base in class_.bases) or (
        bool(class_.bases) and any(getattr(s, "name", "").startswith("test") for s in class_.body)
    )
