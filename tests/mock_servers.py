"""A scripted HTTP server on loopback, and the replies of an OpenAI-compatible one."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pytest_llmcontract.decoding.backends.remote import retries

PROBE = "zq7xkv4"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.seen.append((body, self.headers.get("Authorization")))
        self.server.current.path, self.server.current.headers = self.path, self.headers
        if (reply := self.server.respond(body)) is None:
            return
        status, headers, text = reply
        self.send_response(status)
        for name, value in (
            {"Content-Length": len(text.encode()), "Content-Type": "application/json"} | headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(monkeypatch):
    """Set `respond(body)` on the server. While it runs, `current` has the request's path and headers."""
    monkeypatch.setattr(retries, "_FIRST_WAIT", 0.01)
    monkeypatch.setattr(retries, "_RATE_LIMIT_SECONDS", 0.4)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.seen, server.current = [], threading.local()
        server.root = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.root}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def completion(text, finish="stop", beside=None, **usage):
    choice = {"message": {"content": text} | (beside or {}), "finish_reason": finish}
    return 200, {}, json.dumps({"model": "the-one-loaded", "choices": [choice], "usage": usage})


def failure(status, message, **more):
    return status, {}, json.dumps({"error": {"message": message} | more})


def calling(*calls, finish="tool_calls", text=None, **usage):
    """Each call is a name and its arguments, which go into the reply as they are."""
    entries = [{"id": "c", "type": "function", "function": {"name": name, "arguments": given}} for name, given in calls]
    return completion(text, finish, {"tool_calls": entries}, **usage)


def asked(body):
    return body["messages"][-1]["content"]


def is_greeting(body):
    return asked(body).startswith("Say hello")


def sent_schema(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema")


def is_strict(body):
    return body.get("response_format", {}).get("json_schema", {}).get("strict", False)


def enforcing(answer):
    """A server that enforces `response_format` and knows no other field. `answer` gets the cases."""

    def respond(body):
        if PROBE in str(sent_schema(body)):
            return completion(json.dumps({"probe": PROBE}))
        return completion("Hello!") if is_greeting(body) else answer(body)

    return respond


def probe_call(tools):
    """What a strict server's model calls in a probe with these tools, by name. None if it is not a probe."""
    if PROBE in str(tools):
        return "record", json.dumps({"probe": PROBE})
    return ("record_zq7", '{"word": "hello"}') if "record_zq7" in tools else None


def tools_objection(tools, earlier_names=()):
    """Why OpenAI would refuse these tools, each a schema and whether it is strict by its name, or None."""
    if odd := [name for name in (*tools, *earlier_names) if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name)]:
        return f"the name {odd[0]} does not match the pattern"
    return next(filter(None, (strict_mode_objection(schema) for schema, strict in tools.values() if strict)), None)


def sent_tools(body):
    functions = [tool["function"] for tool in body.get("tools", ())]
    return {each["name"]: (each["parameters"], each.get("strict", False)) for each in functions}


def with_tools(answer):
    """A server that passes the probes for tools. `answer` gets the cases."""

    def respond(body):
        if call := probe_call(sent_tools(body)):
            return calling(call)
        return enforcing(answer)(body)

    return respond


_TAKEN = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$ref", "$defs", "enum", "const"}
_TAKEN |= {"title", "description", "pattern", "format", "minimum", "maximum", "minItems", "maxItems"}


def strict_mode_objection(node, *, is_root=True):
    """Why OpenAI's strict mode would refuse a schema, or None."""
    if is_root and (node.get("type") != "object" or "anyOf" in node):
        return "the root must be an object"
    if refused := node.keys() - _TAKEN:
        return f"{min(refused)} is not permitted"
    if "$ref" in node and len(node) > 1:
        return "$ref cannot have keywords"
    if not node.keys() & {"type", "anyOf", "$ref"}:
        return "a schema must have a type"
    if "object" in node.get("type", ()):
        if node.get("additionalProperties") is not False:
            return "additionalProperties must be false"
        if set(node.get("required", ())) != set(node.get("properties", ())):
            return "required must hold every key"
    inside = [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    inside += [node.get("items", {})] if "array" in node.get("type", ()) else []
    return next(filter(None, (strict_mode_objection(each, is_root=False) for each in inside)), None)
