"""Parses one file outside a run of mypy, with the fastest parser that this mypy has."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from mypy import fastparse, parse
from mypy.errors import Errors
from mypy.nodes import MypyFile
from mypy.options import Options

from torchguard.analysis.tree.python_ast import parse_quietly

TOO_DEEP = "nested too deeply"

# mypy drops what follows a leading ``# type: ignore`` or an assertion that it takes for false.
# Each replacement has the length of what it replaces, so no position moves.
_TYPE_IGNORE = re.compile(r"type(?=:\s*ignore)")
_TYPE_COMMENT = re.compile(r"(#\s*)type:")
_ASSERTION = re.compile(r"\nassert\b(?=.*\b(?:sys\.|TYPE_CHECKING|False))")

# The native parser recurses without limit along ``a + b + ...``. This stack holds any such chain
# in a text of `_SURELY_FITS` characters; in a longer one, Python's own parser looks first.
_STACK = 512 * 2**20
_SURELY_FITS = 400_000


def parse_module(source: str, path: str, module: str, *, native: bool = True) -> MypyFile:
    """Raises SyntaxError. Without `native`, columns count the bytes of UTF-8."""
    source = _ASSERTION.sub("\n_    =", _TYPE_IGNORE.sub("note", source))
    try:
        if len(source) > _SURELY_FITS or source.count("elif") > 1000:
            _python_error(source)
        thread = _native_thread() if native else None
        try:
            tree = thread.submit(_parse_natively, source, path, module).result() if thread else None
            return tree or _parse(source, path, module, False)
        except SyntaxError as error:
            # A comment that only looks like a type is no mistake in Python.
            plain = _TYPE_COMMENT.sub(r"\1note:", source)
            if plain == source:
                raise _python_error(source) or error from None
            return parse_module(plain, path, module, native=native)
    except (RecursionError, MemoryError):
        raise SyntaxError(TOO_DEEP) from None


def _parse_natively(source: str, path: str, module: str) -> MypyFile | None:
    """None if the parser breaks down, so that Python's own can have a go."""
    try:
        return _parse(source, path, module, True)
    except (SyntaxError, RecursionError, MemoryError):
        raise
    except BaseException:  # A panic is no Exception. Signals go to the main thread, not to this.
        return None


def _parse(source: str, path: str, module: str, native: bool) -> MypyFile:
    options = Options()
    errors = Errors(options)
    errors.set_file(path, module, options=options)
    try:
        if native:
            options.native_parser = True
            # It picks its grammar by the suffix, and panics over what it allows in a notebook.
            name = path if path.endswith((".py", ".pyi")) else f"{path}.py"
            errors.set_file(name, module, options=options)
            tree = parse.parse(source, name, module, errors, options, eager=True)
        else:
            tree = fastparse.parse(source, path, module, errors, options)
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    except UnboundLocalError:
        _python_error(source)  # mypy stumbles like this over a RecursionError of Python's parser.
        raise
    for info in (info for infos in errors.error_info_map.values() for info in infos):
        if "too complex" in info.message or "too deeply" in info.message:
            raise RecursionError
        # The native parser reads syntax that is newer than this Python, and only remarks on it.
        if info.blocker:
            raise SyntaxError(info.message, (path, max(info.line, 0), 0, ""))
    tree.path, tree._fullname = path, module
    return tree


def _python_error(source: str) -> SyntaxError | None:
    """The error in the words that users know. Raises RecursionError where Python does."""
    try:
        parse_quietly(source)
    except SyntaxError as error:
        return error
    except ValueError as error:
        return SyntaxError(str(error))
    return None


@cache
def _native_thread() -> ThreadPoolExecutor | None:
    """None where the native parser is not yet mypy's default, or no such thread can be had."""
    options: Any = Options()
    if not getattr(options, "native_parser", False):
        return None
    usual = threading.stack_size()
    try:
        threading.stack_size(_STACK)
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
    except (RuntimeError, ValueError):
        return None
    finally:
        threading.stack_size(usual)
    return pool
