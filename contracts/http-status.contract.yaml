prompt:
  system: Name the HTTP status code for the situation, in JSON. If it has nothing to do with HTTP, the code is NONE.
  examples:
    - {input: {situation: "The request was accepted, and will be processed later."}, output: {phrase: Accepted, code: "202"}}
    - {input: {situation: "The soup needs more salt."}, output: {phrase: "", code: NONE}}
    - {input: {situation: "The resource is gone for good."}, output: {phrase: Gone, code: "410"}}
    - {input: {situation: "A train leaves the station."}, output: {phrase: "", code: NONE}}
    - {input: {situation: "The server has not implemented this feature."}, output: {phrase: Not Implemented, code: "501"}}
  user: "Situation: {{ situation }}"
output:
  schema:
    type: object
    properties:
      phrase: {type: string, maxLength: 40}
      code: {type: string}
    required: [phrase, code]
    additionalProperties: false
registries:
  /code: {file: ../fixtures/http_status.csv, column: code, ground: {/phrase: phrase}}
abstain: {at: /code, value: NONE}
compare:
  /phrase: {casefold: true}
