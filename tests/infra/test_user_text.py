"""Validation of options, and what becomes of the user's text in policies and user data."""

import re
from fnmatch import fnmatchcase

import pytest
from click.testing import CliRunner

from streambn.cli.aws.group import run_aws
from streambn.errors import NameMatchError, ParameterError
from streambn.infra.iam import build_node_policy
from streambn.infra.user_data import render_user_data
from tests.infra.deployments import SPECIAL_TEXT, build_deployment, decode_configuration


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--allow-cidr=0.0.0.0/0"], "is refused"),
        (["--allow-cidr=0.0.0.0"], "is refused"),
        (["--allow-cidr=128.0.0.0/1"], "is refused"),
        (["--allow-cidr=203.0.113.7/0"], "host bits"),
        (["--allow-cidr=::/0"], "not an IPv4 range"),
        (["--allow-cidr=192.168.1.7", "--allow-cidr=10.0.0.0/16"], "is private"),
        ([], "requires --allow-cidr"),
        (["--name=a$(id)"], "Invalid --name"),
        (["--name=demo\n"], "Invalid --name"),
        (["--sites=0"], "1 to 50 sites"),
        (["--sites=100000000000"], "1 to 50 sites"),
        (["--sites=east,East"], "repeated or reserved"),
        (["--sites=coordinator"], "repeated or reserved"),
        (["--sites=east,*"], "Invalid site name"),
        (["--source=s3://logs/all"], "must contain {site}"),
        (["--source=s3://logs/{site}\nUser=root"], "printable"),
        (["--source=s3://*/{site}"], "must have the form s3://"),
        (["--source=/var/log/{site}"], "no local event files"),
        (["--source=kafka://broker/{site}?password=x"], "takes the parameters"),
        (["--max-hours=0"], "--max-hours must be"),
        (["--max-hours=nan"], "--max-hours must be"),
        (["--epsilon=-1"], "epsilon"),
        (["--half-life=soon"], "soon"),
        (["--source=s3://logs/{site}", "--encoding=utf-9"], "no text encoding"),
        (["--source=s3://logs/{site}", "--unobserved=smok"], "Did you mean 'smoke'"),
        (["--format=csv"], "requires --source"),
        (["--connect=localhost:7700"], "cannot reach"),
        (["--connect=tcp://0.0.0.0:7700"], "cannot reach"),
        (["--connect=[2001:db8::1]:7700"], "cannot reach"),
        (["--connect=ipc://socket"], "must be tcp://"),
        (["--connect=192.0.2.1:7700", "--prior=1"], "cannot be combined"),
        (["--connect=192.0.2.1:7700", "--allow-cidr=203.0.113.7"], "cannot be combined"),
    ],
)
def test_invalid_options_fail_before_any_aws_call(options, message, monkeypatch):
    monkeypatch.setattr("streambn.cli.aws.up.AwsRegion", None)
    with pytest.raises((NameMatchError, ParameterError), match=re.escape(message)):
        CliRunner().invoke(run_aws, ["up", "asia", "--name=demo", "--sites=2", *options], catch_exceptions=False)


def test_source_changes_only_the_encoded_configuration():
    scripts = [
        render_user_data(build_deployment(source=f"s3://logs/{text}/{{site}}"), "east", ["digest/file"], "tcp://hub:1")
        for text in ("plain", SPECIAL_TEXT)
    ]
    [(_, line)] = [pair for pair in zip(*map(str.splitlines, scripts), strict=True) if pair[0] != pair[1]]
    assert decode_configuration(line).source == f"s3://logs/{SPECIAL_TEXT}/east"


def is_allowed(policy, action, resource):
    """Evaluate a policy's wildcards, and its variables for literal characters."""
    patterns = [pattern for item in policy["Statement"] if item["Action"] == action for pattern in item["Resource"]]
    return any(fnmatchcase(resource, re.sub(r"\$\{([*?$])\}", r"[\1]", pattern)) for pattern in patterns)


def test_site_reads_only_its_own_key():
    policy = build_node_policy(build_deployment(), "east")
    prefix = "arn:aws:ssm:us-east-1:123456789012:parameter/streambn/demo/secret-keys/"
    key_names = ["east", "east-2", "coordinator", "demo-admin"]
    assert [name for name in key_names if is_allowed(policy, "ssm:GetParameter", prefix + name)] == ["east"]
    assert {statement["Action"] for statement in policy["Statement"]} == {"ssm:GetParameter", "s3:GetObject"}


def test_site_reads_only_its_own_source():
    deployment = build_deployment(source="s3://logs/a*${aws:userid}/{site}/")
    policy = build_node_policy(deployment, "east")
    keys = ["a*${aws:userid}/east/1.csv", "a*${aws:userid}/east-2/1.csv", "ab${aws:userid}/east/1.csv", "other"]
    assert [key for key in keys if is_allowed(policy, "s3:GetObject", f"arn:aws:s3:::logs/{key}")] == keys[:1]
    assert policy["Statement"][-1]["Condition"] == {"StringLike": {"s3:prefix": "a${*}${$}{aws:userid}/east/*"}}
    assert ":::logs" not in str(build_node_policy(deployment, "coordinator"))
