prompt:
  system: 'Call the function in JSON if it can answer the question. If it cannot, reply {"name": "none"}.'
  examples:
    - input:
        function: {name: boil_time, description: Minutes to boil an egg., parameters: {type: dict, properties: {grams: {type: integer}}, required: [grams]}}
        question: How long should I boil a 60 gram egg?
      output: {name: boil_time, arguments: {grams: 60}}
    - input:
        function: {name: tide_height, description: The tide at a port., parameters: {type: dict, properties: {port: {type: string}}, required: [port]}}
        question: Who painted this portrait?
      output: {name: none}
  user: "Function: {{ function }}\nQuestion: {{ question }}"
output:
  per_case: ../../fixtures/bfcl.py:output
abstain: {at: /name, value: none}
compare:
  /arguments: {casefold: true, strip: true, exact: true}
