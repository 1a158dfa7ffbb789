prompt:
  system: |-
    List the steps of the request as JSON. A step is an operation, with its constant if it has one.
    string: upper, flip, append "s", take N, length
    number: add N, multiply N, negate, text
    table: head N, rank, column, rows
    date: later N, monthstart, weekday, year
    list: sort, reverse, drop N, sum
    path: parent, join "s", name
  examples:
    - {input: {type: string, request: 'append "fig"'}, output: [[append, fig]]}
    - {input: {type: table, request: "keep the head of 2 rows, then get the qty column"}, output: [[head, 2], [column]]}
    - {input: {type: date, request: "go 5 days later, then get the year, then add 3"}, output: [[later, 5], [year], [add, 3]]}
  user: "The input is a {{ type }}: {{ request }}"
output:
  schema:
    type: array
    minItems: 1
    items:
      type: array
      minItems: 1
      prefixItems: [{type: string}, {type: [string, integer], minimum: 0, maximum: 999}]
      items: false
execute: ../../fixtures/stack_score.py:run_parse
score: ../../fixtures/stack_score.py:score
