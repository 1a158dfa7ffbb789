"""OpenAI, Anthropic and Google on loopback. The SDKs' own types check each request and build each reply."""

import json
from dataclasses import dataclass, field

from anthropic.types import ErrorResponse
from anthropic.types import beta as anthropic
from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as google
from mock_servers import PROBE, strict_mode_objection
from openai.types import chat, responses
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from pytest_llmcontract.languages import schemas

SERVED = "served-2027-01-01"


@dataclass
class Asked:
    """A request, whichever provider's it was."""

    turns: list
    max_tokens: int
    settings: dict
    schema: dict | None = None
    strict: bool = False
    tool: dict | None = None

    @property
    def question(self):
        return self.turns[-1][1]


@dataclass
class Said:
    """A reply. `finish` is stop, length, filter or odd."""

    texts: list = field(default_factory=list)
    finish: str = "stop"
    thinking: str | None = None
    call: dict | None = None
    prompt_tokens: int = 9


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _known_keys(body, request_type):
    assert body.keys() <= request_type.__annotations__.keys(), body


class OpenAI:
    name, base, path = "openai:gpt-4.1", "/v1", "/v1/responses"
    key_variable, key_header = "OPENAI_API_KEY", "Authorization"

    def read(self, body):
        _known_keys(body, ResponseCreateParamsNonStreaming)
        format = body.get("text", {}).get("format", {})
        turns = [(item["role"], _text(item["content"])) for item in body["input"]]
        tool = body["tools"][0]["parameters"] if body.get("tool_choice") else None
        return Asked(turns, body["max_output_tokens"], body, format.get("schema"), format.get("strict"), tool)

    def objection(self, asked):
        return asked.strict and strict_mode_objection(asked.schema)

    def write(self, said):
        output = []
        if said.thinking:
            summary = [{"type": "summary_text", "text": said.thinking}]
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary})
        if said.texts:
            content = [{"type": "output_text", "text": text, "annotations": []} for text in said.texts]
            output.append(
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
            )
        if said.call:
            output.append(
                {"type": "function_call", "call_id": "c", "name": "output", "arguments": json.dumps(said.call)}
            )
        reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(said.finish)
        usage = {"input_tokens": said.prompt_tokens, "output_tokens": 3, "total_tokens": said.prompt_tokens + 3}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        return responses.Response(
            id="resp_1",
            created_at=1,
            model=SERVED,
            object="response",
            output=output,
            status="completed" if said.finish == "stop" else "incomplete",
            incomplete_details=reason and {"reason": reason},
            parallel_tool_calls=True,
            tool_choice="auto",
            tools=[],
            usage=usage | {"output_tokens_details": {"reasoning_tokens": 0}},
        ).model_dump_json(exclude_none=True)

    def error(self, status, message):
        return json.dumps({"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}})


class OpenAIChat(OpenAI):
    name, path = "openai-chat:gpt-4.1", "/v1/chat/completions"

    def read(self, body):
        _known_keys(body, CompletionCreateParamsNonStreaming)
        format = body.get("response_format", {}).get("json_schema", {})
        turns = [(item["role"], _text(item["content"])) for item in body["messages"]]
        tool = body["tools"][0]["function"]["parameters"] if body.get("tool_choice") else None
        return Asked(turns, body["max_completion_tokens"], body, format.get("schema"), format.get("strict"), tool)

    def write(self, said):
        message = {"role": "assistant", "content": "".join(said.texts) or None, "reasoning": said.thinking}
        if said.call:
            function = {"name": "output", "arguments": json.dumps(said.call)}
            message["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
        finish = {"stop": "stop", "length": "length", "filter": "content_filter", "odd": "function_call"}[said.finish]
        return chat.ChatCompletion(
            id="chat_1",
            created=1,
            model=SERVED,
            object="chat.completion",
            choices=[{"index": 0, "message": message, "finish_reason": "tool_calls" if said.call else finish}],
            usage={"prompt_tokens": said.prompt_tokens, "completion_tokens": 3, "total_tokens": said.prompt_tokens + 3},
        ).model_dump_json(exclude_none=True)


class Anthropic:
    name, base, path = "anthropic:claude-sonnet-4-6", "", "/v1/messages"
    key_variable, key_header = "ANTHROPIC_API_KEY", "Authorization"

    def read(self, body):
        _known_keys(body, MessageCreateParamsNonStreaming)
        turns = [("system", _text(body["system"]))] if "system" in body else []
        turns += [(item["role"], _text(item["content"])) for item in body["messages"]]
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        tool = body["tools"][0]["input_schema"] if body.get("tool_choice") else None
        return Asked(turns, body["max_tokens"], body, schema, schema is not None, tool)

    def objection(self, asked):
        for _, node in schemas.walk(asked.schema):
            if node.keys() & {"oneOf", "minimum", "minLength"}:
                return "this keyword is not supported"
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                return "additionalProperties must be false"
        return None

    def write(self, said):
        content = [{"type": "thinking", "thinking": said.thinking, "signature": "s"}] if said.thinking else []
        content += [{"type": "text", "text": text} for text in said.texts]
        content += [{"type": "tool_use", "id": "c", "name": "output", "input": said.call}] if said.call else []
        finish = {"stop": "end_turn", "length": "max_tokens", "filter": "refusal", "odd": "pause_turn"}[said.finish]
        return anthropic.BetaMessage(
            id="msg_1",
            type="message",
            role="assistant",
            model=SERVED,
            content=content,
            stop_reason="tool_use" if said.call else finish,
            usage={"input_tokens": said.prompt_tokens, "output_tokens": 3},
        ).model_dump_json(exclude_none=True)

    def error(self, status, message):
        kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        error = {"type": kinds.get(status, "api_error"), "message": message}
        return ErrorResponse(type="error", error=error).model_dump_json()


class Google:
    name, base, path = "google:gemini-2.5-flash", "", "/v1beta/models/gemini-2.5-flash:generateContent"
    key_variable, key_header = "GOOGLE_API_KEY", "x-goog-api-key"

    def read(self, body):
        config = google.GenerationConfig.model_validate(body["generationConfig"])
        turns = [("system", _text(body["systemInstruction"]["parts"]))] if "systemInstruction" in body else []
        for content in map(google.Content.model_validate, body["contents"]):
            turns.append((content.role.replace("model", "assistant"), "".join(part.text for part in content.parts)))
        tools = [google.Tool.model_validate(tool) for tool in body.get("tools", [])]
        tool = tools[0].function_declarations[0].parameters_json_schema if tools else None
        settings = config.model_dump(exclude_none=True)
        return Asked(turns, config.max_output_tokens, settings, config.response_json_schema, True, tool)

    def objection(self, asked):
        return None

    def write(self, said):
        parts = [{"text": said.thinking, "thought": True}] if said.thinking else []
        parts += [{"text": text} for text in said.texts]
        parts += [{"function_call": {"name": "output", "args": said.call}}] if said.call else []
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY", "odd": "OTHER"}[said.finish]
        return google.GenerateContentResponse(
            candidates=[{"content": {"role": "model", "parts": parts}, "finish_reason": finish}],
            model_version=SERVED,
            usage_metadata={"prompt_token_count": said.prompt_tokens, "candidates_token_count": 3},
        ).model_dump_json(by_alias=True, exclude_none=True)

    def error(self, status, message):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
        return json.dumps({"error": {"code": status, "message": message, "status": names.get(status, "INTERNAL")}})


class MockProvider:
    """Passes the probe, and gives each other request to `answer`, which returns a Said or an HTTP reply."""

    def __init__(self, api, server):
        self.api, self.server, self.url = api, server, server.root + api.base
        self.asked, self.paths, self.keys = [], [], []
        self.answer = lambda asked: Said(["Hello!"])
        self.before = lambda asked: None
        """Sees the probes too. What it returns, if anything, is the reply."""
        server.respond = self._respond

    def refuse(self, status, message, headers=None):
        return status, headers or {}, self.api.error(status, message)

    def _respond(self, body):
        self.asked.append(asked := self.api.read(body))
        self.paths.append(self.server.current.path)
        self.keys.append(self.server.current.headers[self.api.key_header])
        reply = self.before(asked) or self._reply(asked)
        return (200, {}, self.api.write(reply)) if isinstance(reply, Said) else reply

    def _reply(self, asked):
        if objection := self.api.objection(asked):
            return self.refuse(400, objection)
        if PROBE in str(asked.schema):
            return Said([json.dumps({"probe": PROBE})])
        if PROBE in str(asked.tool):
            return Said(call={"probe": PROBE})
        return Said(["Hello!"]) if asked.question.startswith("Say hello") else self.answer(asked)
