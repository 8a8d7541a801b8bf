"""The package as users install it, run away from the checkout."""

import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.installs import UV
from tests.support.processes import ROOT, Dev, run

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--message", "Snapshot", cwd=copy)
    return copy


def assert_installs_and_serves(requirement, folder):
    """With the declared dependencies alone, at their pinned versions."""
    venv = folder / "venv"
    run(UV, "venv", "--python", sys.executable, venv)
    pins = folder / "pins.txt"
    lines = (ROOT / "requirements/dev.txt").read_text().splitlines()
    pins.write_text("\n".join(line.rstrip("\\") for line in lines if "==" in line))
    run(UV, "pip", "install", "--python", venv, "--constraints", pins, requirement, cwd=folder)
    with Dev(
        folder, program=[venv / "bin/farebox"], env={"PYTHONPATH": None, "OPENAI_API_KEY": "sk-never-sent"}
    ) as dev:
        body = {"model": "demo/chat", "max_tokens": 2, "messages": [{"role": "user", "content": "Hello"}]}
        reply = dev.call("/v1/chat/completions", body, key=dev.key)
        assert Decimal(reply.headers["x-farebox-charge-usd"]) == Decimal("0.000005")
        assert any(model["id"].startswith("openai/") for model in dev.call("/v1/models", key=dev.key).json["data"])
        assert dev.stop() == 0


def test_a_built_wheel_runs_dev(repository, tmp_path):
    run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", cwd=repository)  # by way of the sdist
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert_installs_and_serves(wheel, tmp_path)


def test_an_install_from_a_git_url_runs_dev(repository, tmp_path):
    assert_installs_and_serves(f"git+{repository.as_uri()}", tmp_path)


def test_make_installs_a_checkout_that_reads_its_live_template(repository, tmp_path):
    venv = tmp_path / "venv"
    run("make", "install", f"VENV={venv}", f"PYTHON={sys.executable}", cwd=repository)
    script = "from farebox.packaged import packaged_file; print(packaged_file('template.yaml'))"
    assert Path(run(venv / "bin/python", "-c", script, cwd=tmp_path).strip()) == repository.resolve() / "template.yaml"
