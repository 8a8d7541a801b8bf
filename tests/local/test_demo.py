"""The demo provider, called directly."""

from contextlib import closing

import openai

from farebox.local.demo import serve_demo
from farebox.local.loopback import LoopbackServer


def test_the_input_tokens_of_a_response_are_counted_a_token_a_word():
    with closing(LoopbackServer(serve_demo)) as demo, openai.OpenAI(base_url=f"{demo.url}/v1", api_key="any") as client:
        counted = client.responses.input_tokens.count(model="chat", instructions="Be brief", input="Three words here")
    assert (counted.object, counted.input_tokens) == ("response.input_tokens", 5)
