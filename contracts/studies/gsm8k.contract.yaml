prompt:
  system: Solve the problem. Reply in JSON, with brief step-by-step reasoning and then the answer.
  examples:
    - input: {question: "A shelf holds 3 boxes of 4 pens. Five pens are sold. How many pens are left?"}
      output: {reasoning: "There are 3 * 4 = 12 pens. After 5 are sold, 12 - 5 = 7 are left.", answer: "7"}
  user: "{{ question }}"
output:
  schema:
    type: object
    properties:
      reasoning: {type: string}
      answer: {type: string, pattern: "^(0|-?[1-9][0-9]{0,11})$"}
    required: [reasoning, answer]
    additionalProperties: false
score: ../../fixtures/gsm8k_score.py:score
