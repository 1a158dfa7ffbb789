contract:
  prompt: {user: "Double {{ n }}."}
  output: {pydantic: models.py:Twice}
  score: score.py:score
model: python:app.py:reply
decoding: {samples: 2}
arms:
  constrained:
  per-case:
    contract:
      prompt: {user: "Double {{ n }}."}
      output: {per_case: app.py:output}
cases:
  - cases.csv
  - {id: pin, input: {n: 7}, expect: {twice: 14}, must_pass: true}
gates:
  right: {metric: accuracy, min: 0.55}
  valid: {metric: validity, min: 0.5}
  right-if-valid: {metric: correct_given_valid, min: 0.5}
  no-worse: {metric: accuracy, versus: baseline, min: 0}
  same: {metric: accuracy, versus: per-case, min: 0}
freeze: [model, prompt, decoding]
lock: scored.lock.json
