"""The main job of each surface, as a user who has just installed torchguard would ask for it."""

from pathlib import Path

from tools.environments import Environment, Failure, run

FILES = {
    "tuning.py": "import torch\n\ndef go_fast():\n    torch.backends.cudnn.benchmark = True\n",
    "plain.py": "import tuning\n\ntuning.go_fast()\nprint('trained')\n",
    "enforced.py": "import torchguard.enforce\nimport tuning\n\ntuning.go_fast()\n",
    "correct.py": "import torchguard.enforce\nimport torch\n\n"
    "with torchguard.flags(cudnn_benchmark=True):\n    print(torch.backends.cudnn.benchmark)\n",
    "mistyped.py": "import torch\n\nif __name__ == '__main__':\n"
    "    torch.backends.cuda.matmul.allow_tf32 = 'yes'\n",
    "test_tuning.py": "import torch\n\ndef test_leaks():\n"
    "    torch.backends.cudnn.benchmark = True\n\n"
    "def test_is_unaffected():\n    assert not torch.backends.cudnn.benchmark\n",
}
FINDING = ("tuning.py:4", "unscoped-flag")


class User:
    def __init__(self, environment: Environment, folder: Path, mypy_cache: Path) -> None:
        self.programs = environment.python.parent
        self.folder = folder
        folder.mkdir()
        for name, text in {**FILES, "mypy.ini": f"[mypy]\ncache_dir = {mypy_cache}\n"}.items():
            (folder / name).write_text(text, encoding="utf-8")

    def expect(self, command: str, status: int, *texts: str) -> None:
        program, *arguments = command.split()
        output = run(
            self.programs / program,
            *arguments,
            cwd=self.folder,
            statuses=(status,),
            path=str(self.programs),
        )
        if missing := [text for text in texts if text not in output]:
            raise Failure(f"{command} did not print {missing}:\n{output}")


def without_torch(user: User) -> None:
    user.expect("python -c __import__('torch')", 1, "ModuleNotFoundError")
    user.expect("torchguard check tuning.py", 1, *FINDING)
    user.expect("torchguard check correct.py", 0)
    user.expect("torchguard explain unscoped-flag", 0, "torchguard.flags")


def with_torch(user: User) -> None:
    # Only the stubs know that this switch takes a bool.
    mistyped = ("mistyped.py:4", "[assignment]")
    user.expect("mypy --plugin torchguard tuning.py mistyped.py correct.py", 1, *FINDING, *mistyped)
    user.expect("python -c print('torchguard_stubs'in(__import__('sys').modules))", 0, "False")
    user.expect("python correct.py", 0, "True")
    user.expect("python enforced.py", 1, "Violation", "unscoped-flag")
    user.expect("torchguard report --format html", 1, "<html", "<style", "unscoped-flag")
    user.expect("torchguard run -- python plain.py", 1, "trained", *FINDING)
    for options in ("", "-W error"):
        user.expect(f"pytest --torchguard {options}", 1, "leaked-flag", "test_leaks", "2 passed")


def after_uninstalling(user: User) -> None:
    user.expect("python -c __import__('torchguard.enforce')", 1, "ModuleNotFoundError")
    user.expect("mypy --plugin torchguard tuning.py", 2, "unrecognized arguments")
    user.expect("pytest", 1, "1 failed, 1 passed")
