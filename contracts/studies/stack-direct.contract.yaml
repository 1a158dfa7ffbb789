prompt:
  system: Carry out the request on the value. Reply with only the result, as JSON.
  examples:
    - {input: {value: oak, request: 'append "fig"'}, output: oakfig}
    - {input: {value: "2020-12-30", request: "go 5 days later, then get the year, then add 3"}, output: 2024}
  user: "{{ value | tojson }}: {{ request }}"
output:
  schema: {type: [string, integer, array]}
score: ../../fixtures/stack_score.py:score_direct
