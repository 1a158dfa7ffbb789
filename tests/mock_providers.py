"""OpenAI, Anthropic and Google on loopback. The SDKs' own types check each request and build each reply."""

import json
from dataclasses import dataclass, field

from anthropic.types import ErrorResponse
from anthropic.types import beta as anthropic
from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as google
from mock_servers import PROBE, probe_call, sent_tools, strict_mode_objection, tools_objection
from openai.types import chat, responses
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from pytest_llmcontract.languages import schemas

SERVED = "served-2027-01-01"
_A_CALL = {"type": "function_call"}


@dataclass
class Asked:
    """A request, whichever provider's it was."""

    turns: list
    """Each is a role and its text, or ("call", name, arguments), or ("result", text)."""
    max_tokens: int
    settings: dict
    schema: dict | None = None
    strict: bool = False
    tools: dict = field(default_factory=dict)
    """By name, each tool's schema and whether it is strict."""
    required: bool = False
    parallel: bool | None = None

    @property
    def tool(self):
        """The schema of the tool that stands in for structured output."""
        return self.tools["output"][0] if self.required and "output" in self.tools else None

    @property
    def earlier_names(self):
        return [turn[1] for turn in self.turns if turn[0] == "call"]

    @property
    def question(self):
        return self.turns[-1][1]


@dataclass
class Said:
    """A reply. `finish` is stop, length, filter or odd, or one of Google's own words."""

    texts: list = field(default_factory=list)
    finish: str = "stop"
    thinking: str | None = None
    call: dict | None = None
    prompt_tokens: int = 9
    calls: list = field(default_factory=list)
    """Each is a name, and arguments as JSON text."""
    logprob: float | None = None
    """Each text is then one token."""

    def __post_init__(self):
        if self.call:
            self.calls = [("output", json.dumps(self.call))]

    def logprobs(self, texts):
        tokens = [{"token": text, "bytes": list(text.encode()), "logprob": self.logprob} for text in texts]
        return self.logprob and [token | {"top_logprobs": [token]} for token in tokens]

    @property
    def ends_in_calls(self):
        return self.calls and self.finish == "stop"


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _openai_turns(item):
    if item.get("type") == "function_call":
        return [("call", item["name"], json.loads(item["arguments"]))]
    if item.get("type") == "function_call_output" or item["role"] == "tool":
        return [("result", _text(item.get("output") or item["content"]))]
    calls = [turn for call in item.get("tool_calls", ()) for turn in _openai_turns(call["function"] | _A_CALL)]
    return ([(item["role"], _text(item["content"]))] if item.get("content") is not None else []) + calls


def _anthropic_turn(role, block):
    if block["type"] == "tool_use":
        return "call", block["name"], block["input"]
    return ("result", _text(block["content"])) if block["type"] == "tool_result" else (role, block["text"])


def _google_turn(role, part):
    if part.function_call:
        return "call", part.function_call.name, part.function_call.args
    if part.function_response:
        return "result", *part.function_response.response.values()
    return role.replace("model", "assistant"), part.text


def _with_arguments(reply, said):
    """Puts each call's arguments into the reply as an object, spelt just as they were given."""
    for number, (_, arguments) in enumerate(said.calls):
        reply = reply.replace(f'{{"call":{number}}}', arguments)
    return reply


def _known_keys(body, request_type):
    assert body.keys() <= request_type.__annotations__.keys(), body


class OpenAI:
    name, base, path = "openai:gpt-4.1", "/v1", "/v1/responses"
    key_variable, key_header = "OPENAI_API_KEY", "Authorization"

    def read(self, body):
        _known_keys(body, ResponseCreateParamsNonStreaming)
        format = body.get("text", {}).get("format", {})
        tools = {tool["name"]: (tool["parameters"], tool["strict"]) for tool in body.get("tools", ())}
        return self._asked(body, body["input"], body["max_output_tokens"], format, tools)

    def _asked(self, body, items, max_tokens, format, tools):
        turns = [turn for item in items for turn in _openai_turns(item)]
        required, parallel = body.get("tool_choice", "auto") != "auto", body.get("parallel_tool_calls")
        return Asked(turns, max_tokens, body, format.get("schema"), format.get("strict"), tools, required, parallel)

    def objection(self, asked):
        return (asked.strict and strict_mode_objection(asked.schema)) or tools_objection(
            asked.tools, asked.earlier_names
        )

    def write(self, said):
        output = []
        if said.thinking:
            summary = [{"type": "summary_text", "text": said.thinking}]
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary})
        if said.texts:
            content = [
                {"type": "output_text", "text": text, "annotations": [], "logprobs": said.logprobs([text])}
                for text in said.texts
            ]
            output.append(
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
            )
        for number, (name, arguments) in enumerate(said.calls):
            output.append({"type": "function_call", "call_id": f"c{number}", "name": name, "arguments": arguments})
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
        return self._asked(body, body["messages"], body["max_completion_tokens"], format, sent_tools(body))

    def write(self, said):
        message = {"role": "assistant", "content": "".join(said.texts) or None, "reasoning": said.thinking}
        if said.calls:
            message["tool_calls"] = [
                {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
                for number, (name, arguments) in enumerate(said.calls)
            ]
        finish = {"stop": "stop", "length": "length", "filter": "content_filter", "odd": "function_call"}[said.finish]
        return chat.ChatCompletion(
            id="chat_1",
            created=1,
            model=SERVED,
            object="chat.completion",
            choices=[
                {
                    "index": 0,
                    "message": message,
                    "logprobs": {"content": said.logprobs(said.texts)},
                    "finish_reason": "tool_calls" if said.ends_in_calls else finish,
                }
            ],
            usage={"prompt_tokens": said.prompt_tokens, "completion_tokens": 3, "total_tokens": said.prompt_tokens + 3},
        ).model_dump_json(exclude_none=True)


class Anthropic:
    name, base, path = "anthropic:claude-sonnet-4-6", "", "/v1/messages"
    key_variable, key_header = "ANTHROPIC_API_KEY", "Authorization"

    def read(self, body):
        _known_keys(body, MessageCreateParamsNonStreaming)
        turns = [("system", _text(body["system"]))] if "system" in body else []
        turns += [_anthropic_turn(item["role"], block) for item in body["messages"] for block in item["content"]]
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        tools = {tool["name"]: (tool["input_schema"], tool.get("strict", False)) for tool in body.get("tools", ())}
        choice = body.get("tool_choice", {"type": "auto"})
        required, parallel = choice["type"] != "auto", not choice.get("disable_parallel_tool_use")
        return Asked(turns, body["max_tokens"], body, schema, schema is not None, tools, required, parallel)

    def objection(self, asked):
        strict_schemas = [asked.schema, *(schema for schema, strict in asked.tools.values() if strict)]
        for _, node in (each for schema in strict_schemas for each in schemas.walk(schema)):
            if node.keys() & {"oneOf", "minimum", "minLength"}:
                return "this keyword is not supported"
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                return "additionalProperties must be false"
        return tools_objection({}, [*asked.tools, *asked.earlier_names])

    def write(self, said):
        content = [{"type": "thinking", "thinking": said.thinking, "signature": "s"}] if said.thinking else []
        content += [{"type": "text", "text": text} for text in said.texts]
        for number, (name, _) in enumerate(said.calls):
            content.append({"type": "tool_use", "id": f"c{number}", "name": name, "input": {"call": number}})
        finish = {"stop": "end_turn", "length": "max_tokens", "filter": "refusal", "odd": "pause_turn"}[said.finish]
        reply = anthropic.BetaMessage(
            id="msg_1",
            type="message",
            role="assistant",
            model=SERVED,
            content=content,
            stop_reason="tool_use" if said.ends_in_calls else finish,
            usage={"input_tokens": said.prompt_tokens, "output_tokens": 3},
        )
        return _with_arguments(reply.model_dump_json(exclude_none=True), said)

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
            turns += [_google_turn(content.role, part) for part in content.parts]
        functions = [
            f for tool in body.get("tools", []) for f in google.Tool.model_validate(tool).function_declarations
        ]
        calling = google.ToolConfig.model_validate(body.get("toolConfig", {})).function_calling_config
        mode = calling and calling.mode
        tools = {each.name: (each.parameters_json_schema, mode in ("VALIDATED", "ANY")) for each in functions}
        settings = config.model_dump(exclude_none=True)
        return Asked(turns, config.max_output_tokens, settings, config.response_json_schema, True, tools, mode == "ANY")

    def objection(self, asked):
        return None

    def write(self, said):
        parts = [{"text": said.thinking, "thought": True}] if said.thinking else []
        parts += [{"text": text} for text in said.texts]
        parts += [{"function_call": {"name": name, "args": {"call": n}}} for n, (name, _) in enumerate(said.calls)]
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY", "odd": "OTHER"}
        finish = finish.get(said.finish, said.finish)
        tokens = [{"token": text, "log_probability": said.logprob} for text in said.texts]
        logprobs = said.logprob and {
            "chosen_candidates": tokens,
            "top_candidates": [{"candidates": [t]} for t in tokens],
        }
        reply = google.GenerateContentResponse(
            candidates=[
                {"content": {"role": "model", "parts": parts}, "logprobs_result": logprobs, "finish_reason": finish}
            ],
            model_version=SERVED,
            usage_metadata={"prompt_token_count": said.prompt_tokens, "candidates_token_count": 3},
        )
        return _with_arguments(reply.model_dump_json(by_alias=True, exclude_none=True), said)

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
        if call := probe_call(asked.tools):
            return Said(calls=[call])
        return Said(["Hello!"]) if asked.question.startswith("Say hello") else self.answer(asked)
