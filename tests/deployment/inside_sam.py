"""Prints, as JSON, what SAM makes of the project. It runs in the SAM CLI's environment."""

import json
import sys
from pathlib import Path
from unittest import mock


def transform():
    """The template as CloudFormation gets it."""
    from samcli.yamlhelper import yaml_parse
    from samtranslator.parser.parser import Parser
    from samtranslator.translator.translator import Translator

    template = yaml_parse(Path("template.yaml").read_text())
    for resource in template["Resources"].values():
        if "CodeUri" in resource.get("Properties", {}):
            resource["Properties"]["CodeUri"] = "s3://code/bundle"
    print(json.dumps(Translator({}, Parser()).translate(template, {})))


def regions():
    """Whether each has function URLs, by the resource schemas that AWS publishes."""
    from cfnlint.helpers import REGIONS
    from cfnlint.schema import PROVIDER_SCHEMA_MANAGER as SCHEMAS

    print(json.dumps({region: "AWS::Lambda::Url" in SCHEMAS.get_resource_types(region) for region in REGIONS}))


def local_invoke():
    """The real `sam local invoke`, up to the moment when it would ask Docker for a container."""
    from samcli.cli.main import cli
    from samcli.commands.local.cli_common.invoke_context import InvokeContext

    def describe(config, event, *unused, extra_hosts, **more):
        facts = {name: getattr(config, name) for name in ("handler", "code_abs_path", "layers", "architecture")}
        print(json.dumps(facts | {"env": config.env_vars.resolve(), "extra_hosts": extra_hosts, "event": event}))

    runtime = mock.Mock(invoke=describe)
    with (
        mock.patch.object(InvokeContext, "_get_container_manager"),
        mock.patch.object(InvokeContext, "lambda_runtime", runtime),
    ):
        cli(["local", "invoke", *sys.argv[2:]], prog_name="sam")


if __name__ == "__main__":
    {"transform": transform, "regions": regions, "local-invoke": local_invoke}[sys.argv[1]]()
