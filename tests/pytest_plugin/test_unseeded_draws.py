"""Failed tests that drew from a generator that they had not seeded, and their replay."""

import json
import re
import shlex
from pathlib import Path

import pytest

from torchguard.pytest_plugin.states_file import checksum, read_states, write_states

DRAWS = """
    import random, numpy as np, pytest, torch
    def draw():
        return torch.rand(1).item(), np.random.randn(), random.random()
    def fail(*numbers):
        pytest.fail(f"numbers {numbers} end", pytrace=False)
"""


def commands(output):
    lines = [line for line in output.splitlines() if "--torchguard-replay=" in line]
    return [shlex.split(line)[1:] for line in lines]


def numbers(output):
    return set(re.findall(r"^numbers (.*) end$", output, re.MULTILINE))


def replay(suite, command):
    return suite({}, *command, enable=()).stdout


def test_the_command_repeats_the_draws_of_imports_fixtures_and_the_test(suite):
    tests = """
    torch.manual_seed(7)
    AT_IMPORT = draw()
    @pytest.fixture(scope="module")
    def wide(): return draw()
    @pytest.fixture(scope="module")
    def late(): return draw()
    def test_earlier(wide, late): draw(), draw()
    class TestGroup:
        @pytest.mark.parametrize("text", ["a b[0]::'c' \\"$d\\" é\\n"])
        def test_fails(self, wide, text, request):
            fail(AT_IMPORT, wide, draw(), request.getfixturevalue("late"), draw())
    """
    output = suite({"test_a.py": DRAWS + tests}).stdout
    assert 'Its fixture "wide" drew from torch\'s global generator without seeding it.' in output
    assert "The last seed was 7, set at test_a.py:7." in output
    assert "numpy's global generator without seeding it. No seed had been set." in output
    [command] = commands(output)
    again = replay(suite, command)
    assert "1 failed in" in again and numbers(again) == numbers(output) != set()
    assert not commands(again) and "more or fewer" not in again


def test_a_cache_that_an_earlier_test_filled(suite):
    tests = """
    import functools
    table = functools.cache(draw)
    torch.manual_seed(0)
    torch.rand(1)
    THIRD = torch.rand(2)[1].item()
    torch.manual_seed(0)
    def test_earlier(): table(), draw()
    def test_fails():
        table()
        assert torch.rand(1).item() != THIRD
    """
    [command] = commands(suite({"test_a.py": DRAWS + tests}).stdout)
    again = replay(suite, command)
    assert "1 failed, 1 passed" in again and "run a second time" in again


def test_only_draws_without_a_seed_of_the_tests_own_are_named(suite):
    tests = """
    import torchguard, unittest
    @pytest.fixture
    def seeds(): torchguard.seed(1)
    @pytest.fixture(scope="module")
    def seeds_once(): torch.manual_seed(2)
    def test_quiet_no_draw(): fail()
    def test_quiet_private(): fail(torch.rand(1, generator=torch.Generator()))
    def test_quiet_direct(): torch.manual_seed(0), np.random.seed(0), random.seed(0), fail(draw())
    def test_quiet_fixture(seeds): fail(draw())
    def test_quiet_method(): torch.default_generator.manual_seed(9), fail(torch.rand(1))
    def test_quiet_scope():
        with torchguard.seeded(3): fail(draw())
    def test_quiet_wide(seeds_once): fail()
    def test_quiet_wide_unused(seeds_once): fail(torch.rand(1))
    def test_named_wide_used(seeds_once): fail(torch.rand(1))
    def test_named_late_seed(): fail(torch.rand(1), torch.manual_seed(0))
    def test_named_other_generator(): torch.manual_seed(0), np.random.seed(0), fail(draw())
    def test_named_spare_normal(): fail(np.random.randn())
    def test_named_after_scope():
        with torchguard.seeded(3): draw()
        fail(draw())
    def test_named_forked():
        with torch.random.fork_rng(): fail(torch.rand(1))
    @pytest.mark.xfail
    def test_quiet_expected(): fail(draw())
    class TestCase(unittest.TestCase):
        def test_named_unittest(self): self.fail(draw())
    """
    output = suite({"test_a.py": DRAWS + tests}).stdout
    named = {command[0].rpartition("::")[2] for command in commands(output)}
    assert named == set(re.findall(r"test_named_\w+", tests))
    assert "last seed was 3" not in output


def test_a_passing_suite_draws_the_same_and_leaves_nothing(suite, project):
    tests = """
    import pickle
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    @pytest.mark.parametrize("n", range(2))
    def test_draws(n):
        print(f"\\nnumbers {draw()} end")
        assert pickle.loads(pickle.dumps(np.random.seed)) and not torch.cuda.is_initialized()
    """
    output = suite({"test_a.py": DRAWS + tests}, "-s").stdout
    assert "2 passed" in output and "drew" not in output and len(numbers(output)) == 2
    assert numbers(suite({}, "-s", enable=()).stdout) == numbers(output)
    assert not list(project.root.rglob("states-*"))


def test_a_gpu_that_has_started_in_the_suite_and_not_in_the_replay(suite):
    stand_in = (Path(__file__).parents[1] / "support/stand_in_cuda.py").read_text()
    tests = """
    import stand_in_cuda
    def draw_on_gpu():
        torch.cuda.init()
        gpu = torch.cuda.default_generators[1]
        gpu._offset += 4
        return gpu.initial_seed(), gpu.get_offset()
    def test_not_started(): assert not torch.cuda.is_initialized()
    def test_earlier(): torch.manual_seed(5), draw_on_gpu()
    def test_seeds(): torch.cuda.manual_seed_all(5), draw_on_gpu(), pytest.fail()
    def test_fails(): fail(draw_on_gpu())
    """
    output = suite({"test_a.py": DRAWS + tests, "stand_in_cuda.py": stand_in}).stdout
    assert "2 failed, 2 passed" in output
    assert "cuda generator without seeding it. The last seed was 5, set at test_a.py:15" in output
    [command] = commands(output)
    assert numbers(replay(suite, command)) == numbers(output) == {"((5, 8),)"}


def test_under_xdist_and_pytest_randomly(project, forked):
    pytest.importorskip("xdist")
    pytest.importorskip("pytest_randomly")
    project.write({"test_a.py": DRAWS + "    def test_fails(): fail(draw())"})
    output = project.run("pytest", "--torchguard", "-n", "1").stdout
    assert "set by a plugin at" in output
    [command] = commands(output)
    again = forked(f"import pytest; pytest.main({command!r})").stdout
    assert numbers(again) == numbers(output) != set()


def test_states_that_cannot_be_replayed(suite, project):
    files = {"test_a.py": DRAWS + "    def test_fails(): fail(draw())\n    def test_other(): pass"}
    [command] = commands(suite(files).stdout)
    path = project.root / command[-1].partition("=")[2]
    other = suite({}, "test_a.py::test_other", command[-1], enable=())
    assert "it is for test_a.py::test_fails, which is not among" in other.stderr
    whole = json.loads(path.read_text())
    whole["stretches"]["test"]["start"]["torch"] = "00"
    whole["checksum"] = checksum({key: whole[key] for key in ("test", "stretches")})
    path.write_text(json.dumps(whole))
    assert "its states do not fit" in suite({}, *command, enable=()).stderr


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda text: None, "No such file"),
        (lambda text: text[:-9], "it is damaged, or"),
        (lambda text: "[1]", "not a file of generator states"),
        (lambda text: text.replace("test_a", "test_b"), "do not match its checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "another release"),
    ],
)
def test_a_bad_file_is_a_usage_error(tmp_path, harm, cause):
    path = tmp_path / write_states(str(tmp_path), {"test": "test_a.py::test", "stretches": {}})
    text = harm(path.read_text())
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(pytest.UsageError, match=cause):
        read_states(str(path))
