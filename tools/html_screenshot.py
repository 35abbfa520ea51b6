"""Makes docs/html-report.png from a real run of a small program. Needs `chromium` on PATH."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

IMAGE = Path(__file__).parent.parent / "docs" / "html-report.png"
PROGRAM = {
    "train.py": """\
import torch
import torchguard
from metrics import accuracy, exact_loss

if __name__ == "__main__":
    torchguard.seed(7)
    torchguard.set_flags(cudnn_benchmark=True)
    model = torch.nn.Linear(8, 2)
    images, labels = torch.randn(64, 8), torch.randint(2, (64,))
    for epoch in range(3):
        exact_loss(model, images, labels).backward()
        accuracy(model, images, labels)
    with torchguard.flags(cudnn_deterministic=True):
        model(images)
""",
    "metrics.py": """\
import torch
import torchguard

def exact_loss(model, images, labels):
    with torchguard.flags(cudnn_allow_tf32=False):
        return torch.nn.functional.cross_entropy(model(images), labels)

def accuracy(model, images, labels):
    torch.set_float32_matmul_precision("medium")
    return (model(images).argmax(1) == labels).float().mean()
""",
}


@contextmanager
def chromium() -> Iterator[Browser]:
    """The headless Chromium on PATH. Playwright turns off its background networking."""
    path = shutil.which("chromium")
    if path is None:
        sys.exit("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


def report_of(program: dict[str, str], folder: Path) -> Path:
    """Run the program's train.py in `folder` under the guard, and write its report there."""
    for name, text in program.items():
        (folder / name).write_text(text)
    env = {k: v for k, v in os.environ.items() if not k.startswith("TORCHGUARD_")}
    page = folder / "report.html"
    for arguments in (
        ["run", "--", sys.executable, "train.py"],
        ["report", "--format", "html", "--output", str(page)],
    ):
        command = [sys.executable, "-m", "torchguard", *arguments]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode > 1 or "Traceback" in done.stderr:
            sys.exit(done.stderr)
    return page


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page = browser.new_page(viewport={"width": 1040, "height": 600})
        page.goto(report_of(PROGRAM, Path(folder).resolve()).as_uri())
        height = page.evaluate("document.getElementById('rules').offsetTop - 8")
        page.screenshot(
            path=IMAGE, full_page=True, clip={"x": 0, "y": 0, "width": 1040, "height": height}
        )


if __name__ == "__main__":
    main()
