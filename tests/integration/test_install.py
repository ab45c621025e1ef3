"""What users get when they install the project away from its checkout."""

import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.commands import run_command
from tests.support.paths import ROOT

PACKAGES = ("runyard", "runyard_shared", "runyard_workers")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's sources, committed to a new repository."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("shared", "producer", "workers"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run("git", *settings, "commit", "--quiet", "--message", "Sources", cwd=copy)
    return copy


def environment_with_only_the_dependencies(path):
    """A new virtual environment that sees this one's libraries, but not the project's editable install.

    Python does not follow the .pth files of a folder that is itself named in a .pth file.
    """
    venv.create(path, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(path)}))
    (libraries / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return path / "bin" / "python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_once_installed(source, repository, tmp_path):
    if source == "wheel":
        # This builds the sdist first, and the wheel from that.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    python = environment_with_only_the_dependencies(tmp_path / "venv")
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-cache-dir")
    run(python, "-m", "pip", "install", *offline, requirement, cwd=tmp_path)

    locate = f"import importlib.util as u; [print(u.find_spec(name).origin) for name in {PACKAGES}]"
    origins = run(python, "-I", "-c", locate, cwd=tmp_path).splitlines()
    assert [Path(origin).is_relative_to(tmp_path) for origin in origins] == [True] * len(PACKAGES)

    done = run_command("demo", cwd=tmp_path, env={"PYTHONPATH": None}, program=[python.with_name("runyard")])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "completed: 2 attempts" in done.stdout
