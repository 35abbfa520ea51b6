import pytest

from tests.runtime.conftest import forked, forkserver, fresh  # noqa: F401

MAIN = "import sys, pytest\nsys.path.append('site-packages')\nsys.exit(pytest.main({!r}))\n"


@pytest.fixture
def suite(forked):  # noqa: F811
    """Run pytest on `files`, with torch already imported. Findings are marked as for the guard."""

    def run(files, *options, env=None, enable=("--torchguard",)):
        arguments = ["-q", "-p", "no:randomly", *enable, *options]
        outcome = forked(MAIN.format(arguments), files, env)
        print(outcome.stdout)
        assert "internal error" not in outcome.stdout
        return outcome

    return run
