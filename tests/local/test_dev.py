"""`farebox dev`, as a user runs it."""

import json
import signal
import socket
import stat
import subprocess
from decimal import Decimal
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.catalog import MODEL, STANDARD_CHARGE_USD, standard_catalog
from tests.support.cli import run_cli_process
from tests.support.processes import FAREBOX, Dev, Gateway, Process, free_port
from tests.support.waiting import wait_until

MESSAGES = [{"role": "user", "content": "Three words here"}]
CHAT = {"model": "demo/chat", "messages": MESSAGES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dev")


@pytest.fixture(scope="module")
def dev(folder, session_provider):
    """Started by a user whose shell is set up for some other AWS account, which the fake provider plays."""
    shell = {
        "AWS_PROFILE": "production",
        "AWS_ACCESS_KEY_ID": "the-users-own",
        "AWS_SESSION_TOKEN": "the-users-own",
        "AWS_REGION": "eu-west-1",
        "AWS_ENDPOINT_URL": session_provider.url,
        "AWS_ENDPOINT_URL_DYNAMODB": session_provider.url,
        "AWS_ENDPOINT_URL_SSM": session_provider.url,
        "FAREBOX_LEDGER_TABLE": "production",
    }
    with Dev(folder, env=shell, fresh=True) as dev:
        yield dev


def chat(server, key, **changes):
    return server.call("/v1/chat/completions", CHAT | changes, key=key)


def settled_balance(dev):
    def balance():
        credits = dev.call("/v1/credits", key=dev.key).json
        return Decimal(credits["held_usd"]) == 0 and credits["balance_usd"]

    return Decimal(wait_until(balance))


def operate(folder, *arguments):
    result = run_cli_process(*arguments, "--local", "--json", cwd=folder)
    assert result.status == 0, result.stderr
    return result


def assert_one_line_error(result, *words):
    assert result.status != 0
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line


def test_standard_output_is_one_line_which_a_private_file_repeats(dev, folder):
    assert chat(dev, dev.key).status == 200
    settled_balance(dev)
    (line,) = dev.output.splitlines()
    assert json.loads(line).keys() == {"base_url", "account", "api_key", "env"}
    advert = folder / ".farebox/dev.json"
    assert json.loads(advert.read_text()) == dev.started
    assert stat.S_IMODE(advert.stat().st_mode) == 0o600


def test_the_users_own_aws_account_is_never_used(dev, provider):
    assert chat(dev, dev.key).status == 200
    assert dev.call("/v1/models", key=dev.key).status == 200
    settled_balance(dev)
    assert provider.requests == []
    assert "the-users-own" not in dev.output


def test_the_log_file_has_the_gateways_json_lines(dev):
    generation = chat(dev, dev.key).headers["x-farebox-generation-id"]
    log_file = Path(dev.started["env"]["FAREBOX_LOG_FILE"])
    wait_until(lambda: generation in log_file.read_text())
    assert generation in dev.log
    assert all(isinstance(json.loads(line), dict) for line in log_file.read_text().splitlines())


def test_the_demo_model_is_charged_a_token_a_word_and_keeps_to_the_ceiling(dev):
    before = settled_balance(dev)
    (choice,) = chat(dev, dev.key, max_tokens=4).json["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello from the Farebox", "length")
    assert before - settled_balance(dev) == Decimal(3 * 1 + 4 * 2) / 1_000_000


def test_the_demo_models_serve_both_sdks_in_every_protocol(dev):
    with openai.OpenAI(base_url=dev.base_url, api_key=dev.key) as client:
        whole = client.chat.completions.create(**CHAT)
        text = whole.choices[0].message.content
        assert whole.usage.completion_tokens == len(text.split())
        chunks = client.chat.completions.create(**CHAT, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
        assert client.responses.create(model="demo/chat", input="Hi").output_text == text
        with client.responses.stream(model="demo/chat", input="Hi") as stream:
            assert stream.get_final_response().output_text == text
        embedded = client.embeddings.create(model="demo/embed", input=["one two", "three", "one two"])
        first, second, third = (row.embedding for row in embedded.data)
        assert first == third != second
        assert embedded.usage.prompt_tokens == 5
    with anthropic.Anthropic(base_url=dev.url, api_key=dev.key) as client:
        assert client.messages.count_tokens(**CHAT).input_tokens == 3
        assert client.messages.create(**CHAT, max_tokens=100).content[0].text == text
        with client.messages.stream(**CHAT, max_tokens=2) as stream:
            message = stream.get_final_message()
        assert (message.content[0].text, message.stop_reason) == ("Hello from", "max_tokens")


def test_env_is_all_that_another_gateway_needs(dev):
    env = dev.started["env"]
    before = settled_balance(dev)
    with Gateway(env["FAREBOX_CATALOG"], env) as gateway:
        charge = Decimal(chat(gateway, dev.key).headers["x-farebox-charge-usd"])
    assert before - settled_balance(dev) == charge > 0


def test_a_second_dev_on_the_same_state_is_refused_and_harms_nothing(dev, folder):
    assert_one_line_error(run_cli_process("dev", "--port", 0, cwd=folder), "another `farebox dev`", "--state")
    assert json.loads((folder / ".farebox/dev.json").read_text()) == dev.started
    assert chat(dev, dev.key).status == 200


def test_a_busy_port_is_a_one_line_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert_one_line_error(run_cli_process("dev", "--port", port, cwd=tmp_path), str(port), "--port")


def test_a_mistake_in_the_catalog_is_a_one_line_error_that_names_the_file(tmp_path):
    (tmp_path / "mine.toml").write_text("models = 3")
    result = run_cli_process("dev", "--port", 0, "--catalog", "mine.toml", cwd=tmp_path)
    assert_one_line_error(result, "mine.toml", "models")


def test_kill_9_loses_no_key_grant_or_charge(tmp_path):
    with Dev(tmp_path) as first:
        opening = settled_balance(first)
        operate(tmp_path, "credit", "grant", "demo", "2.50", "--reference", "top-up")
        second_key = operate(tmp_path, "key", "create", "demo").json["key"]
        replies = [chat(first, second_key) for _ in range(5)]
        first.kill()
    charges = [Decimal(reply.headers["x-farebox-charge-usd"]) for reply in replies]

    with Dev(tmp_path, "--port", first.url.rpartition(":")[2]) as second:
        assert (second.url, second.key) == (first.url, first.key)
        assert settled_balance(second) == opening + Decimal("2.50") - sum(charges)

        def kinds():
            return [event["type"] for event in operate(tmp_path, "ledger", "show", "demo").json_lines]

        wait_until(lambda: kinds().count("hold.placed") == 5)
        assert kinds().count("generation.settled") == 5
        operate(tmp_path, "ledger", "verify")
        assert chat(second, second_key).status == 200


def test_a_revoked_demo_key_is_replaced_at_the_next_start(tmp_path):
    with Dev(tmp_path) as first:
        (listed,) = operate(tmp_path, "key", "list", "demo").json
        operate(tmp_path, "key", "revoke", listed["id"])
        assert first.stop() == 0
    assert not (tmp_path / ".farebox/dev.json").exists()
    with Dev(tmp_path) as second:
        assert chat(second, first.key).status == 401
        assert chat(second, second.key).status == 200


@pytest.mark.parametrize(("name", "arguments"), [("catalog.toml", ()), ("mine.toml", ("--catalog", "mine.toml"))])
def test_the_users_catalog_is_served_beside_the_demo_models(tmp_path, provider, name, arguments):
    own_embedding = '[models."demo/embed"]\nprovider = "fake"\nupstream_model = "mine"\ncontext_window = 1000\n'
    (tmp_path / name).write_text(
        standard_catalog(provider.base_url) + own_embedding + "price = {input = 0.1, output = 0}"
    )
    with Dev(tmp_path, *arguments) as dev:
        assert Decimal(chat(dev, dev.key, model=MODEL).headers["x-farebox-charge-usd"]) == STANDARD_CHARGE_USD
        assert chat(dev, dev.key).status == 200
        dev.call("/v1/embeddings", {"model": "demo/embed", "input": "Hi"}, key=dev.key)
    assert [request.json["model"] for request in provider.requests] == ["small-1", "mine"]


def test_a_provider_key_in_the_environment_lists_that_providers_packaged_models(tmp_path):
    with Dev(tmp_path, env={"OPENAI_API_KEY": "sk-never-sent"}) as dev:
        listed = dev.call("/v1/models", key=dev.key).json["data"]
    providers = {model["id"].partition("/")[0] for model in listed}
    assert {"demo", "openai"} <= providers
    assert "anthropic" not in providers


@pytest.mark.shell
def test_the_printed_curl_lines_work_as_pasted_and_ctrl_c_is_clean(tmp_path):
    with Process([*FAREBOX, "dev", "--port", free_port()], cwd=tmp_path) as dev:
        dev.await_ready(lambda: "/credits" in dev.output)
        lines = [line for line in dev.output.splitlines() if line.lstrip().startswith("curl")]
        reply, credits = (subprocess.check_output(line, shell=True, text=True) for line in lines)
        assert reply.endswith("data: [DONE]\n\n")
        assert "balance_usd" in json.loads(credits)
        assert dev.stop(signal.SIGINT) == 0
        assert "Traceback" not in dev.log
