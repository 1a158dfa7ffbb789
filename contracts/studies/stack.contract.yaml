prompt:
  system: |-
    Write the stack program for the request. A constant goes before its operation.
    string: upper, flip, "s" append, N take, length
    number: N add, N multiply, negate, text
    table: N head, rank, column, rows
    date: N later, monthstart, weekday, year
    list: sort, reverse, N drop, sum
    path: parent, "s" join, name
  examples:
    - {input: {type: string, request: 'append "fig"'}, output: '"fig" append'}
    - {input: {type: table, request: "keep the head of 2 rows, then get the qty column"}, output: 2 head column}
    - {input: {type: date, request: "go 5 days later, then get the year, then add 3"}, output: 5 later year 3 add}
  user: "The input is a {{ type }}: {{ request }}"
output:
  per_case: ../../fixtures/stack_language.py:grammar
execute: ../../fixtures/stack_score.py:run_program
score: ../../fixtures/stack_score.py:score
