"""The transformed template with its parameters, conditions and references worked out, as a deployment would."""

import json
import re
from fnmatch import fnmatchcase

ACCOUNT, REGION = "123456789012", "us-east-1"
DOMAIN = {"DomainName": "llm.example.com", "CertificateArn": f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/a"}
FIREWALL = {"WebAclArn": f"arn:aws:wafv2:{REGION}:{ACCOUNT}:regional/webacl/a/b"}

_NO_VALUE = object()
_ARNS = {
    "AWS::DynamoDB::Table": f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{{}}",
    "AWS::Events::EventBus": f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/{{}}",
    "AWS::Logs::LogGroup": f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{{}}:*",
    "AWS::S3::Bucket": "arn:aws:s3:::{}",
}


class Stack:
    """A resource's name is its logical id, unless `names` has another. So is an ARN, for types not listed above."""

    def __init__(self, template, stack_name="local", names=None, region=REGION, **parameters):
        self._template = template
        self._values = {name: name for name in template["Resources"]} | (names or {})
        self._values |= {"AWS::StackName": stack_name, "AWS::Region": region, "AWS::AccountId": ACCOUNT}
        self._values |= {"AWS::Partition": "aws", "AWS::NoValue": _NO_VALUE}
        for name, declared in template["Parameters"].items():
            value = parameters.pop(name, declared["Default"])
            self._values[name] = value.split(",") if declared["Type"] == "CommaDelimitedList" else value
        assert not parameters
        self.resources, self.outputs = (self._present(template[part]) for part in ("Resources", "Outputs"))

    def __getitem__(self, name):
        return self.resources[name]["Properties"]

    def of_type(self, kind):
        return {name: self[name] for name, resource in self.resources.items() if resource["Type"] == f"AWS::{kind}"}

    def refusals(self):
        """What the template's rules say against these parameters."""
        return [
            assertion["AssertDescription"]
            for rule in self._template["Rules"].values()
            if self._resolve(rule.get("RuleCondition", True))
            for assertion in rule["Assertions"]
            if not self._resolve(assertion["Assert"])
        ]

    def grants(self, function):
        """Each pair of an action and a resource pattern that the function's role allows."""
        role = self[self[function]["Role"]]
        assert "ManagedPolicyArns" not in role
        statements = [each for policy in role["Policies"] for each in policy["PolicyDocument"]["Statement"]]
        assert all(statement["Effect"] == "Allow" for statement in statements)
        return {
            (action, resource)
            for statement in statements
            for action in _listed(statement["Action"])
            for resource in _listed(statement["Resource"])
        }

    def allowing(self, function, action, resource):
        """The grants that allow a call; none if it is denied."""
        return {
            grant
            for grant in self.grants(function)
            if fnmatchcase(action, grant[0]) and fnmatchcase(resource, grant[1])
        }

    def delivers(self, record):
        """Whether a filter of that stream's mapping lets the record through."""
        table = "Ledger" if "entry" in record["dynamodb"]["Keys"] else "State"
        (mapping,) = [
            mapping
            for mapping in self.of_type("Lambda::EventSourceMapping").values()
            if f"/{table}Table/stream/" in mapping["EventSourceArn"]
        ]
        return any(_matches(json.loads(each["Pattern"]), record) for each in mapping["FilterCriteria"]["Filters"])

    def _present(self, entries):
        return {
            name: self._resolve(entry)
            for name, entry in entries.items()
            if "Condition" not in entry or self._holds(entry["Condition"])
        }

    def _holds(self, condition):
        return self._resolve(self._template["Conditions"][condition])

    def _lookup(self, reference):
        name, _, attribute = reference.partition(".")
        resource = self._template["Resources"].get(name, {})
        assert "Condition" not in resource or self._holds(resource["Condition"]), f"{name} does not exist"
        if not attribute:
            return self._values[name]
        arn = _ARNS.get(resource["Type"], "{}").format(self._values[name])
        return f"{arn}/stream/label" if attribute == "StreamArn" else arn

    def _resolve(self, node):
        match node:
            case {"Ref": name}:
                return self._lookup(name)
            case {"Fn::GetAtt": path}:
                return self._lookup(".".join(_listed(path)))
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.+?)\}", lambda found: self._lookup(found[1]), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return self._resolve(then if self._holds(condition) else otherwise)
            case {"Fn::Equals": [left, right]}:
                return self._resolve(left) == self._resolve(right)
            case {"Fn::Not": [inner]}:
                return not self._resolve(inner)
            case {"Fn::And": parts}:
                return all(self._resolve(parts))
            case {"Condition": str(name)} if len(node) == 1:
                return self._holds(name)
            case {"Fn::Contains": [members, member]}:
                return self._resolve(member) in members
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._resolve(parts))
            case dict():
                assert not any(name.startswith("Fn::") for name in node), node
                return {name: value for name, each in node.items() if (value := self._resolve(each)) is not _NO_VALUE}
            case list():
                return [value for value in map(self._resolve, node) if value is not _NO_VALUE]
        return node


def _listed(value):
    return value if isinstance(value, list) else [value]


def _matches(pattern, value):
    """EventBridge's patterns, as far as the template uses them: exact strings and prefixes."""
    if isinstance(pattern, dict):
        return all(name in value and _matches(inner, value[name]) for name, inner in pattern.items())
    return any(value.startswith(rule["prefix"]) if isinstance(rule, dict) else value == rule for rule in pattern)
