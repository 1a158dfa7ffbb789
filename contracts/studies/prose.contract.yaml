prompt:
  user: Learn the transformation from {{ examples }}, and apply it to {{ rows }}.
output:
  schema:
    type: object
    properties:
      outputs: {type: [array, "null"], items: {type: [string, "null"]}, description: Null where no program fits.}
    required: [outputs]
score: ../../fixtures/prose_cases.py:score
