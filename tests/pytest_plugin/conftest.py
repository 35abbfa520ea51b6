import pytest

MAIN = "import sys, pytest\nsys.path.append('site-packages')\nsys.exit(pytest.main({!r}))\n"


@pytest.fixture
def suite(forked):
    """Run pytest on `files`, with torch already imported. Findings are marked as for the guard."""

    def run(files, *options, env=None, enable=("--torchguard",)):
        arguments = ["-q", "-p", "no:randomly", *enable, *options]
        outcome = forked(MAIN.format(arguments), files, env)
        print(outcome.stdout)
        assert "internal error" not in outcome.stdout
        return outcome

    return run
