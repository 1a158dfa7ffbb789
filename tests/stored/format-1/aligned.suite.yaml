contract:
  prompt: {user: "Double {{ n }}."}
  output: {schema: {type: object, properties: {twice: {type: string}}, required: [twice]}}
  align: {/twice: {as: integer, key: d}}
model: python:app.py:aligned
cases: cases.csv
gates:
  no-worse: {metric: regressions, versus: baseline, max: 0}
lock: aligned.lock.json
