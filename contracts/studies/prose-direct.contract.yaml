prompt:
  system: Transform the last row as the others were transformed. Reply with only the result, as a JSON string.
  user: |-
    {% for example in examples %}{{ example.row }} -> {{ example.output | tojson }}
    {% endfor %}{{ rows[0] }} ->
output:
  schema: {type: [string, "null"]}
score: ../../fixtures/prose_cases.py:score_one_row
