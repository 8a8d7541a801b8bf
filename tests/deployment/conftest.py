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
def built(tmp_path_factory):
    """The folder that `sam build` fills."""
    folder = tmp_path_factory.mktemp("sam") / "build"
    sam("build", "--build-dir", folder)
    return folder


@pytest.fixture(scope="module")
def deployed(template, built, tmp_path_factory):
    with Deployed(template, built, tmp_path_factory.mktemp("deployed")) as deployed:
        yield deployed


@pytest.fixture(scope="module")
def worked(deployed):
    """`deployed`, after each function has been down all of its paths."""
    work_out(deployed)
    return deployed
