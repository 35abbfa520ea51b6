"""The names of CLI libraries and process launchers (click, ``mp.spawn``), with quick text tests."""

import re

COMMAND_PACKAGES = frozenset(
    """absl argbind argh asyncclick click clize cloup cyclopts defopt draccus fire hydra
    jsonargparse plac pyrallis rich_click sacred simple_parsing typer tyro""".split()  # noqa: SIM905
)
COMMAND_METHODS = frozenset({"set_defaults", "add_command", "command", "automain"})
"""Known by name alone, since the parser or group is often a parameter or comes from elsewhere."""

PARSING_METHODS = frozenset(
    {"parse_args", "parse_known_args", "parse_intermixed_args", "parse_args_into_dataclasses"}
)
PARSERS = frozenset(
    """argparse.ArgumentParser optparse.OptionParser getopt.getopt docopt.docopt fire.Fire tyro.cli
    typer.run absl.app.run click.command click.group hydra.main""".split()  # noqa: SIM905
)

starts_processes = re.compile(
    r"^Process$|(^|_)spawn(_|$)|^start_processes$|^elastic_launch$|^(notebook|debug)_launcher$"
    r"|run_.*multi_?proc|in_subprocess"
).search
"""Asked of a callee's last name."""
POOL_METHODS = frozenset(
    "submit map imap imap_unordered starmap apply apply_async map_async starmap_async".split()  # noqa: SIM905
)
is_process_pool = re.compile(r"ProcessPoolExecutor\(\)$|multiprocess.*\.Pool\(\)$").search
stays_in_process = re.compile(r"Thread|\.dummy\.|^(gevent|eventlet)\.").search

MULTI_PROCESS_TESTS = frozenset(
    """MultiProcessTestCase DTensorTestBase FSDPTest ShardedTensorTestBase DistributedTestBase
    DynamoDistributedMultiProcTestCase DistributedTest""".split()  # noqa: SIM905
)
"""Base classes that run each test in new processes."""

_CHILD_WORDS = """Process( spawn start_processes elastic_launch _launcher multi_proc multiproc
    in_subprocess ProcessPool worker_init_fn""".split()  # noqa: SIM905
_COMMAND_WORDS = ("set_defaults", "add_command", ".command", ".automain")
_IMPORT = re.compile(rf"(?:from|import|,) +(?:{'|'.join(sorted(COMMAND_PACKAGES))})\b")
_DISPATCH = re.compile(r"\]\(|\.get\(|= *\w+\[")


def may_start_children(source: str) -> bool:
    return any(word in source for word in _CHILD_WORDS)


def may_make_commands(source: str) -> bool:
    if any(word in source for word in _COMMAND_WORDS):
        return True
    if any(package in source for package in COMMAND_PACKAGES) and _IMPORT.search(source):
        return True
    return ("argv" in source or "argparse" in source) and bool(_DISPATCH.search(source))


def may_launch(source: str) -> bool:
    """Whether the text is worth parsing for launched functions."""
    return may_start_children(source) or may_make_commands(source)
