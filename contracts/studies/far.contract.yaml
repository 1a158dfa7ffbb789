prompt:
  system: You know the FAR and DFARS contract clauses. Reply in JSON with the clause's number and title.
  examples:
    - {input: {question: "Which clause covers gratuities?"}, output: {clause: 52.203-3, title: Gratuities}}
    - {input: {question: "What is clause 52.233-1?"}, output: {clause: 52.233-1, title: Disputes}}
  user: "{{ question }}"
output:
  schema:
    type: object
    properties:
      clause: {type: string}
      title: {type: string, maxLength: 200}
    required: [clause, title]
    additionalProperties: false
registries:
  /clause: {file: "../../fixtures/far.py:clauses", column: id, ground: {/title: title}}
abstain: {at: /clause, value: NONE}
compare:
  /title: {casefold: true, strip: true}
