"""What a template prints, and prompts that would examine nothing."""

import pytest
from projects import case, contract, numbered

from pytest_llmcontract.values import UserError

CART = {"items": ["tea", "jam"], "keys": 2, "name": "ann"}


def prompt(project, template):
    suite = project.suite(
        [case("c", {"a": 1}) | {"input": {"cart": CART}}], contract=contract(prompt={"user": template})
    ).load()
    return suite.tested.messages(suite.cases[0])[0]["content"]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ cart.items }} {{ cart.keys }}", '["tea", "jam"] 2'),
        ("{% for item in cart.items %}{{ item }};{% endfor %}", "tea;jam;"),
        ("{% for key, _ in cart.items() %}{{ key }};{% endfor %}", "items;keys;name;"),
        ("{{ cart.name.title() }} {{ cart.get('none', 0) }} {{ cart.values is defined }}", "Ann 0 false"),
        ("{{ cart.items | map('upper') }}", '["TEA", "JAM"]'),
        ('{"name": {{ cart.name | tojson }}} {other}', '{"name": "ann"} {other}'),
    ],
)
def test_what_a_template_prints(project, template, text):
    assert prompt(project, template) == text


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ cart.values }}", 'unknown key "values"'),
        ("{{ cart.name.title }}", 'prints the method "title"'),
        ("{{ cart.items.append(1) }}", "unsafe"),
        ("{{ cart.name.__reduce__() }}", "unsafe"),
        ("Cart: {cart}", r"s.suite.yaml:\d+: the prompt has \{cart\}.*Write \{\{ cart \}\}"),
        ("Answer.", "the same for every case"),
    ],
)
def test_a_template_that_would_not_show_the_input_is_refused(project, template, cause):
    with pytest.raises(UserError, match=cause):
        prompt(project, template)


def test_a_prompt_that_uses_only_what_all_cases_share_is_refused(project):
    cases = [each | {"input": each["input"] | {"lang": "en"}} for each in numbered(2)]
    with pytest.raises(UserError, match=r"same for every case.*\{\{ q \}\}"):
        project.suite(cases, contract=contract(prompt={"user": "Reply in {{ lang }}"})).load()
    with pytest.raises(UserError, match=r"has \{q\}"):
        project.suite(cases, contract=contract(prompt={"user": "{{ lang }} {q}"})).load()


def test_only_a_function_may_go_without_a_prompt(project):
    project.suite(contract={"output": contract()["output"]}).run().assert_green()
    project.run("--llm-model=a/b").assert_red('the key "prompt" is missing')


def test_a_counted_case_cannot_be_a_few_shot_example(project):
    shown = contract(prompt={"user": "Q: {{ q }}", "examples": [{"input": {"q": 7}, "output": {"a": 7}}]})
    twin = case("7", {"a": 7})
    with pytest.raises(UserError, match=r'case "7" is also the few-shot example at s.suite.yaml:\d+'):
        project.suite([*numbered(2), twin], contract=shown).load()
    with pytest.raises(UserError, match="few-shot"):
        project.suite([*numbered(2), twin], arms={"plain": None, "shots": {"prompt": shown["prompt"]}}).load()
    assert len(project.suite([*numbered(2), twin | {"must_pass": True}], contract=shown).load().cases) == 3


def test_a_function_may_tell_cases_apart_by_an_input_that_the_prompt_leaves_out(project):
    cases = [{"input": {"q": "same", "k": k}, "expect": {"a": k}} for k in range(2)]
    project.write("app.py", "reply = lambda request: str(request.input)")
    assert len(set(project.suite(cases, model="python:app.py:reply").load().clusters.values())) == 1
