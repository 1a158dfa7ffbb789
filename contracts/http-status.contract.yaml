prompt:
  system: Name the HTTP status for the situation, in JSON. If it is not about a web request, the code is NONE.
  examples:
    - {input: {situation: "The request was accepted, and will be processed later."}, output: {web: true, phrase: Accepted, code: "202"}}
    - {input: {situation: "The soup needs more salt."}, output: {web: false, phrase: None, code: NONE}}
    - {input: {situation: "The resource is gone for good."}, output: {web: true, phrase: Gone, code: "410"}}
    - {input: {situation: "The train is late."}, output: {web: false, phrase: None, code: NONE}}
    - {input: {situation: "My dog likes the beach."}, output: {web: false, phrase: None, code: NONE}}
    - {input: {situation: "The server has not implemented this feature."}, output: {web: true, phrase: Not Implemented, code: "501"}}
  user: "Situation: {{ situation }}"
output:
  schema:
    type: object
    properties:
      web: {type: boolean}
      phrase: {type: string, maxLength: 40}
      code: {type: string}
    required: [web, phrase, code]
    additionalProperties: false
registries:
  /code: {file: ../fixtures/http_status.csv, column: code, ground: {/phrase: phrase}}
abstain: {at: /code, value: NONE}
compare:
  /phrase: {casefold: true}
