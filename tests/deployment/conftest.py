import fcntl
import json

import pytest

from tests.deployment.deployed import Deployed
from tests.deployment.stack import Stack
from tests.deployment.tools import inside_sam, sam
from tests.deployment.workout import work_out


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"template", "built"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.sam)
            item.add_marker(pytest.mark.timeout(900))  # The first one installs the tools.


@pytest.fixture(scope="package")
def template():
    return json.loads(inside_sam("transform"))


@pytest.fixture
def stack(template):
    """With the default parameters."""
    return Stack(template)


@pytest.fixture(scope="package")
def built(tmp_path_factory, worker_id):
    """The folder that `sam build` fills, once for all the workers of a run."""
    shared = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent
    with open(shared / "sam-build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "sam-build/template.yaml").exists():  # SAM writes it last.
            sam("build", "--build-dir", shared / "sam-build")
    return shared / "sam-build"


@pytest.fixture(scope="module")
def deployed(template, built, tmp_path_factory):
    with Deployed(template, built, tmp_path_factory.mktemp("deployed")) as deployed:
        yield deployed


@pytest.fixture(scope="module")
def worked(deployed):
    """`deployed`, after each function has been down all of its paths."""
    work_out(deployed)
    return deployed
