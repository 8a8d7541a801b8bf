"""The last release, from the repository's history, built by its own Makefile."""

from tests.deployment.tools import sam
from tests.support.installs import installed
from tests.support.processes import ROOT, run

COMMIT = "673c41b"


def built_release():
    """Its source, with `sam build`'s output in .aws-sam/build and its own `farebox` in .venv."""

    def build(folder):
        run("git", "archive", "--output", folder / "source.tar", COMMIT, cwd=ROOT)
        run("tar", "--extract", "--file", "source.tar", cwd=folder)
        sam("build", cwd=folder)

    return installed("release", COMMIT, build)
