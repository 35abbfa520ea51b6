"""Finds, reads and checks pyproject.toml."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast, get_args

from torchguard.model.config import Config, Mode, compile_patterns
from torchguard.model.errors import ConfigError, unknown
from torchguard.model.pytorch.values import checked_values
from torchguard.model.rules.registry import known_rules
from torchguard.process.unpatched import json

MODE_VARIABLE = "TORCHGUARD_MODE"
_OWNER = r"[^\s:/\\]+(:[^\s:/\\]+)?"


def find_config(folder: str | None = None) -> Config:
    """The settings for code in `folder`, or failing that for the working directory.

    A pyproject.toml without a ``[tool.torchguard]`` table is passed over, as a sub-project's
    would be, but its console scripts still count. Raises ConfigError.
    """
    here = os.getcwd()
    projects = []
    for path in _project_files(os.path.abspath(folder or here), here):
        projects.append(_load(path))
        if projects[-1].path:
            break
    if not projects:
        return Config(root=here)
    config = projects[-1] if projects[-1].path else projects[0]
    return replace(config, scripts=tuple(s for project in projects for s in project.scripts))


def checked_mode(value: object) -> Mode:
    if value not in get_args(Mode):
        raise ConfigError(unknown("mode", value, get_args(Mode)))
    return cast(Mode, value)


def mode_from_environment() -> Mode | None:
    value = os.environ.get(MODE_VARIABLE, "").strip().lower()
    try:
        return checked_mode(value) if value else None
    except ConfigError as error:
        raise ConfigError(f"{MODE_VARIABLE}: {error}") from None


def _project_files(*starts: str) -> Iterator[str]:
    for folder in dict.fromkeys(starts):
        while True:
            if os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
                yield path
            parent = os.path.dirname(folder)
            if parent == folder or os.path.exists(os.path.join(folder, ".git")):
                break
            folder = parent


def _load(path: str) -> Config:
    document = _read_toml(path)
    project, tools = document.get("project"), document.get("tool")
    config = Config(root=os.path.dirname(path), scripts=_scripts(project, tools))
    if not isinstance(tools, dict) or "torchguard" not in tools:
        return config
    settings: dict[str, Any] = {}
    where = "[tool.torchguard]"
    try:
        for key, value in _table(tools["torchguard"]).items():
            where = "[tool.torchguard]"
            if key not in _KEYS:
                raise ConfigError(unknown("key", key, _KEYS))
            where += f" {key}"
            settings[key.replace("-", "_")] = _KEYS[key](value)
    except ValueError as error:
        raise ConfigError(f"{path}: {where}: {error}") from None
    if "baseline" in settings:
        settings["baseline"] = os.path.normpath(os.path.join(config.root, settings["baseline"]))
    return replace(config, path=path, **settings)


def _read_toml(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            data = file.read()
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 (byte {error.start}); save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: not valid TOML: nested too deeply") from None


def _scripts(project: object, tools: object) -> tuple[str, ...]:
    poetry = tools.get("poetry") if isinstance(tools, dict) else None
    return tuple(
        target.partition("[")[0].replace(" ", "")
        for section in (project, poetry)
        if isinstance(section, dict)
        for key in ("scripts", "gui-scripts")
        if isinstance(section.get(key), dict)
        for target in section[key].values()
        if isinstance(target, str)
    )


def _table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ConfigError(f"expected a table, not {value!r}")
    return value


def _strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ConfigError(f"expected a list of strings, not {value!r}")
    return tuple(item.strip() for item in value)


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"expected true or false, not {value!r}")
    return value


def _file_name(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ConfigError(f"expected the name of a file, not {value!r}")
    return value.replace("\\", "/")


def _rules(value: object) -> frozenset[str]:
    return known_rules(_strings(value))


def _patterns(value: object) -> tuple[str, ...]:
    # "./old" means the project's own folder of that name, which .gitignore spells "/old".
    patterns = tuple(re.sub(r"^\./", "/", item.replace("\\", "/")) for item in _strings(value))
    if patterns:
        compile_patterns(patterns)
    return patterns


def _owners(value: object) -> tuple[str, ...]:
    owners = _strings(value)
    for entry in owners:
        if not re.fullmatch(_OWNER, entry) or entry.partition(":")[0].endswith(".py"):
            raise ConfigError(f'"{entry}" is not like "app.setup", "app.*" or "app.util:function"')
    return owners


_KEYS: dict[str, Callable[[object], object]] = {
    "mode": checked_mode,
    "strict": _boolean,
    "select": _rules,
    "ignore": _rules,
    "owners": _owners,
    "exclude": _patterns,
    "per-file-ignores": lambda value: {
        _patterns([pattern])[0]: _rules(rules) for pattern, rules in _table(value).items()
    },
    "baseline": _file_name,
    "flags": lambda value: checked_values(_table(value)),
}
