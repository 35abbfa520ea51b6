"""A second device for any build of torch. See toy_device.py for what is real in it."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCE = HERE / "device.cpp"


def compiled(compiler, cache):
    """Once for each torch and source. Other processes wait, and never see half a file."""
    root = Path(find_spec("torch").origin).parent
    key = hashlib.sha256(SOURCE.read_bytes() + bytes(root)).hexdigest()[:12]
    library = cache / f"{metadata.version('torch')}-{key}.so"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            import torch

            unfinished = library.with_suffix(".part")
            command = [compiler, SOURCE, "-o", unfinished, "-std=c++20", "-shared", "-fPIC"]
            command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
            for home in (root, sys.prefix):  # conda keeps them in the second.
                command += [f"-I{home}/include", f"-L{home}/lib"]
            command += ["-ltorch_cpu", "-lc10"]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            unfinished.replace(library)
    return library


@pytest.fixture(scope="session")
def second_device_folder(pytestconfig, tmp_path_factory):
    """It is called site-packages, so that the device counts as a library."""
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("no C++ compiler")
    folder = tmp_path_factory.mktemp("second_device") / "site-packages"
    folder.mkdir()
    cache = getattr(pytestconfig, "cache", None)
    library = compiled(compiler, cache.mkdir("second_device") if cache else folder)
    (folder / "device.so").symlink_to(library)
    shutil.copy(HERE / "toy_device.py", folder)
    return folder


@pytest.fixture
def second_device(project, second_device_folder):
    """The project's programs get the device "toy" by `import second_device`.

    That takes milliseconds, and works under `forked` and `preloaded` too.
    """
    lines = "import sys", f"sys.path.append({str(second_device_folder)!r})", "import toy_device"
    project.write({"second_device.py": "\n".join(lines)})
