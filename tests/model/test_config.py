import pytest

from torchguard.model.config import Config, owner_covers
from torchguard.model.config_file import find_config, mode_from_environment
from torchguard.model.errors import ConfigError
from torchguard.model.rules.registry import RULES

FULL = """\
[project]
scripts = { train = "app.cli:main [gpu]" }

[tool.torchguard]  # café
mode = "warn"
strict = true
ignore = ["partial-seed"]
owners = ["app.setup", "app.util:go_fast"]
exclude = ["third_party/"]
per-file-ignores = { "notebooks/*" = ["unscoped-flag"] }
flags = { cudnn_benchmark = false, default_dtype = "float64" }
"""


@pytest.fixture
def load(project, monkeypatch):
    project.write({".git/HEAD": ""})
    monkeypatch.chdir(project.root)

    def load(text):
        project.write({"pyproject.toml": text})
        return find_config()

    return load


def test_every_key(load):
    config = load(FULL)
    assert (config.mode, config.strict, config.scripts) == ("warn", True, ("app.cli:main",))
    assert {switch.name: value for switch, value in config.flags.items()} == {
        "cudnn_benchmark": False,
        "default_dtype": "float64",
    }
    assert config.lists_owner("app.util", "go_fast")
    assert not config.lists_owner("app.util")
    assert config.rules_for("app/x.py") == RULES.keys() - {"partial-seed"}
    assert config.rules_for("notebooks/a/x.py") == RULES.keys() - {"partial-seed", "unscoped-flag"}
    assert config.rules_for("third_party/a/x.py") == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it(load, encoding, newline):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    assert load((mark + FULL).replace("\n", newline).encode(encoding)) == load(FULL)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("onwers = []", 'unknown key "onwers"; did you mean "owners"?'),
        ("per_file_ignores = {}", 'did you mean "per-file-ignores"?'),
        ("zzz = 1", "choose from baseline, exclude, flags"),
        ("baseline = true", "baseline: expected the name of a file"),
        ('mode = "blok"', 'mode: unknown mode "blok"; did you mean "block"?'),
        ('mode = "WARN"', 'did you mean "warn"?'),
        ("mode = []", "unknown mode"),
        ('strict = "yes"', "strict: expected true or false"),
        ('ignore = "partial-seed"', "ignore: expected a list of strings"),
        ('select = ["frozen_flag"]', 'did you mean "frozen-flag"?'),
        ('owners = ["app/setup.py"]', 'owners: "app/setup.py" is not like'),
        ('owners = ["setup.py"]', "is not like"),
        ("exclude = [1]", "exclude: expected a list of strings"),
        ('exclude = ["!"]', "exclude: "),
        ('exclude = ["[z-a]"]', "exclude: invalid pattern in ['[z-a]']: bad character range"),
        ("per-file-ignores = []", "expected a table"),
        ('per-file-ignores = { "a" = ["partial-sed"] }', 'did you mean "partial-seed"?'),
        ("flags = { cudnn_benchmrk = true }", 'did you mean "cudnn_benchmark"?'),
        ("flags = { cudnn_benchmark = 1 }", "must be one of False, True, not 1"),
        ('flags = { float32_matmul_precision = "hihg" }', 'did you mean "high"?'),
        ("mode = warn", "not valid TOML: Invalid value (at line 2"),
        ("mode = " + "[" * 2000, "not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_setting_names_the_file_and_the_cause(project, load, line, cause):
    with pytest.raises(ConfigError) as error:
        load(f"[tool.torchguard]\n{line}\n")
    assert str(error.value).startswith(f"{project.root / 'pyproject.toml'}: ")
    assert cause in str(error.value)


def test_a_bad_table_or_encoding(load):
    with pytest.raises(ConfigError, match="expected a table"):
        load("[tool]\ntorchguard = true\n")
    with pytest.raises(ConfigError, match="not UTF-8"):
        load(FULL.encode("cp1252"))


def test_no_file_gives_the_defaults(project, load):
    assert find_config() == Config(root=str(project.root))


def test_the_nearest_table_wins_and_a_repository_ends_the_search(project, load):
    load(FULL)
    project.write({
        "plain/pyproject.toml": '[project]\nscripts = { a = "plain:main" }\n',
        "own/pyproject.toml": '[tool.torchguard]\nmode = "off"\n',
        "repo/.git/HEAD": "",
    })  # fmt: skip
    plain = find_config(str(project.root / "plain/src"))
    assert (plain.mode, plain.scripts) == ("warn", ("plain:main", "app.cli:main"))
    assert find_config(str(project.root / "own")).mode == "off"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root / "repo")
        assert find_config().path is None


def test_the_mode_variable(monkeypatch):
    for text, mode in (("", None), (" WARN\r", "warn")):
        monkeypatch.setenv("TORCHGUARD_MODE", text)
        assert mode_from_environment() == mode
    monkeypatch.setenv("TORCHGUARD_MODE", "of")
    with pytest.raises(ConfigError, match=r'TORCHGUARD_MODE: .* did you mean "off"'):
        mode_from_environment()


@pytest.mark.parametrize(
    ("entry", "module", "qualname", "covered"),
    [
        ("app.setup", "app.setup", "", True),
        ("app.setup", "app.setup", "Trainer.fit", True),
        ("app.setup", "app.setup_more", "", False),
        ("app", "app.setup", "", False),
        ("app.*", "app", "", True),
        ("app.*", "app.a.b", "f", True),
        ("app.*", "apple", "", False),
        ("app:go", "app", "go.<locals>.inner", True),
        ("app:go", "app", "gone", False),
        ("app:go", "app", "", False),
        ("app:Trainer", "app", "Trainer.fit", True),
    ],
)
def test_owners(entry, module, qualname, covered):
    assert owner_covers(entry, module, qualname) is covered


@pytest.mark.parametrize(
    ("pattern", "path", "excluded"),
    [
        ("vendor/", "src/vendor/x.py", True),
        ("vendor/", "vendor/", True),
        ("vendor/", "vendored.py", False),
        ("/vendor", "src/vendor/x.py", False),
        ("./src/old", "src/old/x.py", True),
        ("./old", "old/x.py", True),
        ("./old", "src/old/x.py", False),
        ("src\\old", "src/old/x.py", True),
        ("*_pb2.py", "a/b_pb2.py", True),
        ("*.py", "../outside.py", False),
    ],
)
def test_patterns(load, pattern, path, excluded):
    assert load(f"[tool.torchguard]\nexclude = ['{pattern}']\n").excludes(path) is excluded


def test_select_and_ignore(load):
    table = '[tool.torchguard]\nselect = ["partial-seed", "frozen-flag"]\nignore = ["frozen-flag"]'
    assert load(table).static_rules_for("a.py") == {"partial-seed"}


def test_each_static_setting_changes_the_fingerprint(load):
    settings = [
        "",
        "strict = true",
        "select = []",
        'ignore = ["partial-seed"]',
        'owners = ["a"]',
        'exclude = ["a"]',
        'per-file-ignores = { a = ["partial-seed"] }',
        '[project.scripts]\na = "a:b"',
    ]
    prints = {repr(load(f"[tool.torchguard]\n{line}\n").cache_key()) for line in settings}
    assert len(prints) == len(settings)
