"""A two-turn chat in one provider's SDK, which knows nothing of bodycut. The second turn streams.

Usage: sdk.py chat|responses|anthropic|gemini|otel QUESTION QUESTION
"""

import sys

import anthropic
import openai
from google import genai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MODEL = "scripted-1"


def chat(first: str, second: str) -> str:
    client = openai.OpenAI()
    messages: list[openai.types.chat.ChatCompletionMessageParam] = [
        {"role": "user", "content": first}
    ]
    answer = client.chat.completions.create(model=MODEL, messages=messages)
    messages.append({"role": "assistant", "content": answer.choices[0].message.content})
    messages.append({"role": "user", "content": second})
    stream = client.chat.completions.create(model=MODEL, messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def responses(first: str, second: str) -> str:
    client = openai.OpenAI()
    answer = client.responses.create(model=MODEL, input=first)
    stream = client.responses.create(
        model=MODEL, input=second, previous_response_id=answer.id, stream=True
    )
    return "".join(event.delta for event in stream if event.type == "response.output_text.delta")


def messages(first: str, second: str) -> str:
    client = anthropic.Anthropic()
    history: list[anthropic.types.MessageParam] = [{"role": "user", "content": first}]
    answer = client.messages.create(model=MODEL, max_tokens=99, messages=history)
    history.append({"role": "assistant", "content": answer.content})
    history.append({"role": "user", "content": second})
    with client.messages.stream(model=MODEL, max_tokens=99, messages=history) as stream:
        return "".join(stream.text_stream)


def gemini(first: str, second: str) -> str:
    client = genai.Client()
    conversation = client.chats.create(model=MODEL)
    conversation.send_message(first)
    return "".join(chunk.text or "" for chunk in conversation.send_message_stream(second))


def exported(first: str, second: str) -> str:
    """Anthropic's SDK makes spans by itself once there is a tracer."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return messages(first, second)


CLIENTS = {
    "chat": chat,
    "responses": responses,
    "anthropic": messages,
    "gemini": gemini,
    "otel": exported,
}

if __name__ == "__main__":
    print(CLIENTS[sys.argv[1]](sys.argv[2], sys.argv[3]))
