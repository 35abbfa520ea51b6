"""Starting the guard, and what it leaves on disk."""

import signal

from tests.support.programs import enforced, settings

SWALLOWED = """
with suppress(Exception):
    cudnn.benchmark = True  # blocked: unscoped-flag
"""


def test_a_swallowed_violation_survives_sigkill(forked):
    outcome = forked(enforced(SWALLOWED + "import os; os.kill(os.getpid(), 9)"))
    outcome.check(status=-signal.SIGKILL)
    assert (outcome.root / ".torchguard/.gitignore").read_text() == "*\n"


def test_an_unwritable_folder_gives_one_warning_and_the_guard_goes_on(forked):
    main = enforced(SWALLOWED * 2 + "assert not cudnn.benchmark")
    outcome = forked(main, {"file": ""}, {"TORCHGUARD_DIR": "file/records"})
    assert outcome.status == 0
    assert outcome.stderr.count("\n") == outcome.stderr.count("cannot write the record") == 1


def test_changing_directory_does_not_move_the_record(forked):
    forked(enforced("import os; os.mkdir('sub'); os.chdir('sub')" + SWALLOWED)).check()


def test_many_repeats_keep_the_record_small_and_the_count_exact(forked):
    main = enforced("""
        for _ in range(5000):
            with suppress(Violation):
                cudnn.benchmark = True  # blocked: unscoped-flag
    """)
    outcome = forked(main).check()
    assert outcome.findings[0].occurrence.count == 5000
    assert len(outcome.events("tally")) < 100


def test_bad_settings_stop_the_import_with_their_cause(forked):
    outcome = forked(enforced(""), settings('mode = "blok"'))
    assert outcome.status == 1
    assert "pyproject.toml" in outcome.stderr and 'did you mean "block"' in outcome.stderr


def test_imports_stay_light(fresh):
    main = """
        import sys, torchguard
        assert not {"torch", "mypy", "wrapt"} & set(sys.modules)
        import torchguard.enforce
        assert "torch" not in sys.modules
        import torch
        torchguard.set_flags(deterministic_algorithms=True)
        assert not {"mypy", "rich", "torch._dynamo"} & set(sys.modules)
        assert not torch.cuda.is_initialized() and __import__("gc").isenabled()
    """
    assert fresh(main).check().events("guarding")[0]["unguarded"] == []


def test_the_api_may_be_what_first_imports_torch(fresh):
    main = """
        import torchguard.enforce
        torchguard.seed(1)
        import torch
        torch.backends.cudnn.benchmark = True  # blocked: unscoped-flag
    """
    fresh(main).check(status=1)


def test_a_missing_torch_is_one_line(fresh):
    main = """
        import sys
        from importlib.machinery import PathFinder

        find = PathFinder.find_spec
        PathFinder.find_spec = lambda name, *a: None if name == "torch" else find(name, *a)
        import torchguard.enforce
        try:
            torchguard.seed(1)
        except ModuleNotFoundError as error:
            print(error)
    """
    outcome = fresh(main)
    assert outcome.stderr == "torchguard: PyTorch is not installed, so there is nothing to guard\n"
    assert outcome.stdout == "torchguard needs PyTorch for this, and it is not installed\n"


def test_a_million_repeats_keep_memory_flat_and_the_record_small(forked):
    main = """
        import sys, time
        from torchguard.guard.recording.recorder import Recorder

        recorder = Recorder("warn", ".torchguard", "run")
        recorder.open()
        event = {"event": "allowed", "id": 0, "time": time.time()}
        blocks = sys.getallocatedblocks()
        for _ in range(1_000_000):
            recorder.count("key", lambda id: event)
        assert sys.getallocatedblocks() - blocks < 1000
    """
    tallies = forked(main).check_unguarded().events("tally")
    assert tallies[-1]["count"] == 1_000_000 and len(tallies) < 100
