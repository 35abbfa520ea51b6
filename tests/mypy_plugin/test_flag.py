"""`mypy --plugin torchguard` loads the plugin once, and no other command is touched."""

import pytest

from torchguard_mypy.flag import without_flag

SOURCE = """
    import torch  # type: ignore

    def fast() -> None:
        torch.backends.cudnn.benchmark = True
"""
# Not following torch keeps each run short; the plugin needs none of its types.
QUICK = ("--no-site-packages", "lib.py")
FLAG = ("--plugin", "torchguard")


def findings(result):
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return result.stdout.count("[unscoped-flag]")


@pytest.fixture
def project(project):
    return project.write({"lib.py": SOURCE})


def test_every_spelling_loads_the_plugin_and_its_absence_does_not(project):
    assert findings(project.run("mypy", *FLAG, *QUICK)) == 1
    assert findings(project.run("mypy", *QUICK)) == 0
    assert findings(project.run("mypy", *QUICK, "--plugin=torchguard")) == 1
    assert findings(project.run("python", "-m", "mypy", *FLAG, *QUICK)) == 1
    assert findings(project.run("mypy", "--config-file=", *FLAG, *FLAG, *QUICK)) == 1


def test_the_config_files_settings_and_plugins_stay(project):
    project.write({
        "other.py": """
            from mypy.plugin import Plugin

            def plugin(version):
                print("other plugin loaded")
                return Plugin
        """,
        "untyped.py": "def f(x): ...\n",
        "mypy.ini": "[mypy]\nplugins = other.py\ndisallow_untyped_defs = True\n",
    })  # fmt: skip
    result = project.run("mypy", *FLAG, *QUICK, "untyped.py")
    assert findings(result) == 1
    assert "other plugin loaded" in result.stdout
    assert "[no-untyped-def]" in result.stdout


def test_a_plugin_that_the_config_lists_too_is_loaded_once(project):
    project.write({"pyproject.toml": '[tool.mypy]\nplugins = ["torchguard"]\n'})
    script = "import sys, mypy.main; print(mypy.main.process_options(sys.argv[1:])[1].plugins)"
    project.write({"mypy_options.py": script})
    assert project.run("python", "mypy_options.py", *FLAG, *QUICK).stdout == "['torchguard']\n"


def test_parallel_workers(project):
    if "--num-workers" not in project.run("mypy", "--help").stdout:
        pytest.skip("this mypy has no parallel mode")
    assert findings(project.run("mypy", "-n", "2", *FLAG, *QUICK)) == 1


def test_daemon(project):
    try:
        assert findings(project.run("dmypy", "run", "--", *FLAG, *QUICK)) == 1
        project.write({"lib.py": "x = 1\n"})
        assert findings(project.run("dmypy", "run", "--", *FLAG, *QUICK)) == 0
    finally:
        project.run("dmypy", "stop")


def test_another_plugin_name_is_still_mypys_error(project):
    result = project.run("mypy", "--plugin", "pydantic", *QUICK)
    assert result.returncode == 2
    assert "--plugin" in result.stderr


@pytest.mark.parametrize("args", [(), FLAG, ("--plugin=torchguard",), ("mypy", *FLAG)])
def test_other_programs_import_nothing_and_keep_their_arguments(project, args):
    script = "import sys; print([m for m in sys.modules if 'torchguard' in m], sys.argv[1:])"
    result = project.write({"app.py": script}).run("python", "app.py", *args)
    assert (result.stdout, result.stderr) == (f"[] {list(args)}\n", "")


def test_only_the_flag_is_removed():
    assert without_flag(["torchguard", *FLAG, "-p", "torchguard"]) == [
        "torchguard",
        "-p",
        "torchguard",
    ]
    assert without_flag(["--", *FLAG]) == ["--", *FLAG]
