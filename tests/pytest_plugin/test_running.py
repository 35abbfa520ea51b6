"""Options, modes, output, and the tools that run beside the plugin."""

import json

import pytest

LEAKY = {
    "test_a.py": """
        import pytest, torch
        torch.backends.cudnn.deterministic = True  # warned: leaked-flag
        @pytest.mark.parametrize("n", range(4))
        def test_leaks(n):
            assert not (torch.backends.cudnn.benchmark or torch.backends.cudnn.deterministic)
            torch.backends.cudnn.benchmark = True  # warned: leaked-flag
    """
}
WARN_CONFIG = {"pyproject.toml": '[tool.torchguard]\nmode = "warn"\n'}


@pytest.mark.parametrize(
    ("files", "options", "env", "status"),
    [
        ({"pytest.ini": "[pytest]\ntorchguard = true"}, [], {}, 1),
        ({"pytest.ini": "[pytest]\ntorchguard = true\ntorchguard_mode = warn"}, [], {}, 0),
        ({}, ["--torchguard-mode=warn"], {}, 0),
        ({}, ["--torchguard"], {"TORCHGUARD_MODE": "warn"}, 0),
        (WARN_CONFIG, ["--torchguard"], {}, 0),
        (WARN_CONFIG, ["--torchguard-mode=block"], {"TORCHGUARD_MODE": "warn"}, 1),
    ],
)
def test_modes(suite, files, options, env, status):
    outcome = suite(LEAKY | files, enable=options, env=env).check(status)
    assert "4 passed" in outcome.stdout and "5 leaks, restored" in outcome.stdout


def test_off_restores_and_records_nothing(suite):
    outcome = suite(LEAKY, "--torchguard-mode=off").check_unguarded(1)
    assert "4 failed" in outcome.stdout


@pytest.mark.parametrize(
    ("files", "env", "cause"),
    [
        ({"pyproject.toml": "[tool.torchguard]\nmod = 1"}, {}, 'did you mean "mode"'),
        ({"pytest.ini": "[pytest]\ntorchguard_mode = wran"}, {}, 'did you mean "warn"'),
        ({"pytest.ini": "[pytest]\ntorchguard = perhaps"}, {}, "perhaps"),
        ({}, {"TORCHGUARD_MODE": "loud"}, "TORCHGUARD_MODE"),
    ],
)
def test_bad_settings_are_usage_errors(suite, files, env, cause):
    outcome = suite(LEAKY | files, env=env, enable=[] if "perhaps" in cause else ["--torchguard"])
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert cause in outcome.stderr and "Traceback" not in outcome.stderr


def test_a_misspelt_marker_is_an_error_of_its_test(suite):
    test = "import pytest\n@pytest.mark.torchguard_allow('leaked-flags')\ndef test_a(): pass\n"
    output = suite({"test_a.py": f"{test}def test_b(): pass\n"}).stdout
    assert 'did you mean "leaked-flag"' in output and "1 passed, 1 error" in output


def test_users_text_stays_text(suite):
    test = "import torch\ndef test_a():\n    torch.set_default_device('meta')  # \x1b[2J [red]\n"
    output = suite({"test_\x1b[31m.py": test}).stdout
    assert "\x1b" not in output and r"# \x1b[2J [red]" in output


@pytest.mark.parametrize("options", [[], ["--torchguard"]])
def test_it_imports_only_what_it_needs(project, options):
    test = f"""
        import sys, pytest
        @pytest.mark.torchguard_allow
        def test_a():
            assert not {{"torch", "mypy", "msgspec"}} & sys.modules.keys()
            assert ("torchguard.guard" in sys.modules) is {bool(options)}
    """
    project.write({"pyproject.toml": '[tool.torchguard]\nbaseline = "known.json"'})
    project.write({"known.json": '{"version": 1, "findings": []}'})
    done = project.write({"test_a.py": test}).run("pytest", "--strict-markers", *options)
    assert done.returncode == 0, done.stdout
    assert ("torch was never imported" in done.stdout) is bool(options)
    assert (project.root / ".torchguard").exists() is bool(options)


def test_xdist_is_one_run_with_one_summary(fresh, project):
    pytest.importorskip("xdist")
    outcome = fresh("", LEAKY, command=("pytest", "--torchguard", "-n", "2")).check(1)
    assert "4 passed" in outcome.stdout and outcome.stdout.count("5 leaks, restored") == 1
    assert len({start["run"] for start in outcome.events("start")}) == 1
    report = json.loads(project.run("torchguard", "report", "--format", "json").stdout)
    assert {f["test"].partition("[")[0] for f in report["findings"]} == {
        "test_a.py",
        "test_a.py::test_leaks",
    }


def test_a_crashed_workers_leaks_reach_the_summary_and_the_status(fresh):
    pytest.importorskip("xdist")
    files = {
        "test_a.py": """
            import os, torch
            def test_leaks():
                torch.backends.cudnn.benchmark = True  # warned: leaked-flag
            def test_crashes():
                os._exit(1)
        """,
        # As a plugin does that runs a crashed test again: now only the leak can fail the run.
        "conftest.py": """
            def pytest_handlecrashitem(report):
                report.outcome = "passed"
        """,
    }
    command = ("pytest", "--torchguard", "-n", "1", "-p", "no:randomly")
    output = fresh("", files, command=command).check(1).stdout
    assert "node down" in output and "2 passed" in output
    assert "test_a.py:3: Test test_a.py::test_leaks left" in output
    assert "1 leak, restored. This fails the run" in output


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("shutil.rmtree('.torchguard')", "The record of this run is lost"),
        ("print('{', file=open(glob.glob('.torchguard/*/*.jsonl')[0], 'a'))", "1 damaged line"),
    ],
)
def test_the_summary_mentions_a_lost_record(suite, harm, words):
    outcome = suite({"test_a.py": f"import glob, shutil\ndef test_a():\n    {harm}\n"})
    assert outcome.status == 0 and words in outcome.stdout
    assert "no leaks; some findings may have been lost" in outcome.stdout


def test_randomly_reseeds_without_findings(forked):
    pytest.importorskip("pytest_randomly")
    seeder = """
        import torch, pytest_randomly
        def reseed(seed):
            torch.manual_seed(7)
            torch.rand(1)
        pytest_randomly.entrypoint_reseeds = [reseed]
    """
    files = {**LEAKY, "seeder.py": seeder, "conftest.py": "import seeder"}
    main = "import sys, pytest\nsys.exit(pytest.main(['--torchguard', '-p', 'randomly']))"
    outcome = forked(main, files).check(1)
    assert "4 passed" in outcome.stdout
    assert 7 in {event["seed"] for event in outcome.events("seed")}


def test_below_torchguard_run_with_torch_imported_by_a_test_and_a_child(fresh):
    test = """
        import subprocess, sys
        def test_first_import():
            import torch
            torch.backends.cudnn.benchmark = True  # warned: leaked-flag
        def test_child():
            import torch
            assert not torch.backends.cudnn.benchmark
            subprocess.run([sys.executable, "-c", "import lib; lib.change()"], check=True)
    """
    library = "import torch\ndef change():\n    torch.backends.cudnn.enabled = False\n"
    command = ("torchguard", "run", "--mode", "block", "--", "pytest", "--torchguard")
    outcome = fresh("", {"test_a.py": test, "lib.py": library}, command=command).check(1)
    assert "2 passed" in outcome.stdout and "test_first_import" in outcome.stderr
