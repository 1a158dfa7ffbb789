import json


def reply(request):
    """Wrong on c2. On c3 the second sample is not JSON, and on c4 both are out of range."""
    n = int(request.input["n"])
    if n == 3 and request.sample:
        return "three"
    return json.dumps({"twice": {2: 5, 4: 999}.get(n, 2 * n)})


def aligned(request):
    n = int(request.input["n"])
    return json.dumps({"double": "x"} if n == 1 else {"d": 2 * n})


def output(values):
    return {"pydantic": "models.py:Twice"}
