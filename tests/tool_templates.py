"""Small chat templates in the styles in which models write tool calls, and some tools to call."""

import json
from dataclasses import dataclass

from projects import closed
from tiny_models import small_tokenizer

from pytest_llmcontract import Constraint, Request

_TOOLS = "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
_ARGUMENTS = "{{ c.function.arguments | tojson }}"
_NAME = "{{ c.function.name }}"
_OBJECT = '{"name": "' + _NAME + '", "arguments": ' + _ARGUMENTS + "}"
_NEW_LINE = "{{ '\\n' }}"


def each_call(call, between=""):
    return "{% for c in m.tool_calls %}" + call + "{% if not loop.last %}" + between + "{% endif %}{% endfor %}"


def each_argument(pair, between=""):
    loop = "{% for k, v in c.function.arguments.items() %}"
    return loop + pair + "{% if not loop.last %}" + between + "{% endif %}{% endfor %}"


def template(calls, words="{{ m.content }}", tools=_TOOLS, opening=""):
    return (
        tools + "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.tool_calls %}" + calls + "{% elif m.role == 'assistant' %}" + words + "{% elif m.role == 'tool' %}"
        "<tool_response>{{ m.content }}</tool_response>{% else %}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + opening + "{% endif %}"
    )


@dataclass(frozen=True)
class Style:
    source: str
    reply: str
    """How its model calls dim(room="den", level=7)."""
    special: tuple = ()
    added: tuple = ()

    def folder(self, path, **more):
        return small_tokenizer(path, self.source, self.special, self.added, **more)


_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
_IN_TAGS = "{{ m.content }}" + each_call(f"<tool_call>\n{_OBJECT}\n</tool_call>", _NEW_LINE)
_DEN = '{"room": "den", "level": 7}'
DIM_DEN = f'<tool_call>\n{{"name": "dim", "arguments": {_DEN}}}\n</tool_call>'
_PLAIN = "{{ v | tojson if v is mapping or (v is sequence and v is not string) else v }}"
_PARAMETERS = each_argument("<parameter={{ k }}>\n" + _PLAIN + "\n</parameter>\n")
_TYPED = (
    "<arg key=\"{{ k }}\" text=\"{{ 'yes' if v is string else 'no' }}\">{{ v if v is string else v | tojson }}</arg>"
)
_ONE_ONLY = "{% if m.tool_calls | length > 1 %}{{ raise_exception('one call') }}{% endif %}"
_SHORT_ID = "{% if c.id | length != 9 %}{{ raise_exception('bad ID') }}{% endif %}"
_QUOTED = (
    "{% macro show(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ show(x) }}{{ ',' * (not loop.last) }}{% endfor %}}"
    "{% elif v is sequence %}["
    "{% for x in v %}{{ show(x) }}{{ ',' * (not loop.last) }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}"
    "{% endmacro %}"
)
_ANALYSIS, _FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
_THOUGHT = "{% if m.thinking %}" + _ANALYSIS + "{{ m.thinking }}<|end|><|start|>assistant{% endif %}"

STYLES = {
    "added tags": Style(template(_IN_TAGS), DIM_DEN, added=_TAGS),
    "special tags": Style(template(_IN_TAGS), DIM_DEN, special=_TAGS),
    "spelt tags": Style(template(_IN_TAGS), DIM_DEN),
    "bare": Style(
        template(_ONE_ONLY + each_call(_OBJECT.replace('"arguments"', '"parameters"'))),
        f'{{"name": "dim", "parameters": {_DEN}}}',
        special=("<|python_tag|>",),
    ),
    "list with IDs": Style(
        template("[TOOL_CALLS][" + each_call(_SHORT_ID + _OBJECT[:-1] + ', "id": "{{ c.id }}"}', ", ") + "]"),
        f'[TOOL_CALLS][{{"name": "dim", "arguments": {_DEN}, "id": "a1b2c3d4e"}}]',
        special=("[TOOL_CALLS]",),
    ),
    "name and text": Style(
        template(each_call("[TOOL_CALLS]" + _NAME + "{{ '[ARGS]' + c.function.arguments }}")),
        f"[TOOL_CALLS]dim[ARGS]{_DEN}",
        special=("[TOOL_CALLS]", "[ARGS]"),
    ),
    "parameters": Style(
        template(each_call(f"<tool_call>\n<function={_NAME}>\n{_PARAMETERS}</function>\n</tool_call>", _NEW_LINE)),
        "<tool_call>\n<function=dim>\n<parameter=room>\nden\n</parameter>\n<parameter=level>\n7\n</parameter>\n"
        "</function>\n</tool_call>",
        added=_TAGS,
    ),
    "typed parameters": Style(
        template("<calls>" + each_call(f'<call to="{_NAME}">{each_argument(_TYPED)}</call>') + "</calls>"),
        '<calls><call to="dim"><arg key="room" text="yes">den</arg><arg key="level" text="no">7</arg></call></calls>',
    ),
    "python": Style(
        template(
            "<|calls|>["
            + each_call(
                _NAME + "(" + each_argument("""{{ k }}={{ "'%s'" % v if v is string else v }}""", ", ") + ")", ", "
            )
            + "]<|done|>"
        ),
        '<|calls|>[dim(room="den", level=7)]<|done|>',
        special=("<|calls|>", "<|done|>"),
    ),
    "quote marker": Style(
        _QUOTED + template(each_call("<|call>" + _NAME + "{{ show(c.function.arguments) }}<call|>")),
        "<|call>dim{level:7,room:<|q|>den<|q|>}<call|>",
        special=("<|call>", "<call|>", "<|q|>"),
    ),
    "channels": Style(
        template(
            _THOUGHT + _ONE_ONLY + each_call(f" to=functions.{_NAME}<|channel|>commentary json<|message|>{_ARGUMENTS}"),
            _THOUGHT + _FINAL + "{{ m.content }}",
        ),
        f"<|channel|>commentary to=functions.dim <|constrain|>json<|message|>{_DEN}",
        special=("<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|start|>"),
    ),
    "no tools": Style(None, DIM_DEN),
}
THINKS = Style(
    template("<think>\n\n</think>\n\n" + _IN_TAGS, "<think>\n{{ m.reasoning_content }}\n</think>\n\n{{ m.content }}"),
    DIM_DEN,
    added=(*_TAGS, "<think>", "</think>"),
)
NESTED_TAGS = Style(template(each_call(f"<{_NAME}>" + each_argument("<{{ k }}>{{ v }}</{{ k }}>") + f"</{_NAME}>")), "")

DIM = closed(room={"enum": ["den", "hall"]}, level={"type": "integer", "minimum": 0, "maximum": 10})
NOTE = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "code": {"type": "string", "pattern": "^[0-9]{2,3}$"},
        "urgent": {"type": "boolean"},
        "weight": {"type": "number"},
        "either": {"type": ["string", "integer", "null"]},
        "people": {"type": "array", "items": {"$ref": "#/$defs/person"}},
    },
    "required": ["text"],
    "additionalProperties": False,
    "$defs": {"person": closed(name={"type": "string"}, away={"type": ["boolean", "null"]})},
}
SCHEMAS = {"dim": DIM, "notes.add": NOTE, "dim_all": closed()}


def asking(question="?", engine=None, schemas=SCHEMAS, history=(), **settings):
    """A request with tools, which is constrained if it names an engine."""
    tools = [
        {"type": "function", "function": {"name": name, "description": f"Runs {name}.", "parameters": schema}}
        for name, schema in schemas.items()
    ]
    constraint = engine and Constraint("tools", json.dumps(schemas), settings.pop("whitespace", "spaced"))
    messages = [{"role": "user", "content": question}, *history]
    return Request(messages, **{"max_tokens": 400, "tools": tools} | settings, constraint=constraint, engine=engine)


def earlier(*steps):
    """One turn with a call for each name, arguments and result, and then the results."""
    calls = [
        {"id": f"id-{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments, _) in enumerate(steps)
    ]
    results = [{"role": "tool", "tool_call_id": f"id-{n}", "content": step[2]} for n, step in enumerate(steps)]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results]
