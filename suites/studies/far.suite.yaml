# Study C: a registry in the grammar, with three ways to offer abstention.
contract: ../../contracts/studies/far.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
decoding: {max_tokens: 96}
arms:
  registry-none:
    prompt: &may
      system: >-
        You know the FAR and DFARS contract clauses. Reply in JSON with the clause's number and title.
        If there is no such clause, the number is NONE.
  registry-none-if-unsure:
    prompt:
      system: >-
        You know the FAR and DFARS contract clauses. Reply in JSON with the clause's number and title.
        Many questions are about clauses that do not exist. Never guess: unless you are certain, the number is NONE.
  registry-none-by-example:
    prompt:
      <<: *may
      examples:
        - {input: {question: "Which clause covers gratuities?"}, output: {clause: 52.203-3, title: Gratuities}}
        - {input: {question: "Which clause covers flying carpets?"}, output: {clause: NONE, title: ""}}
        - {input: {question: "What is clause 52.299-44?"}, output: {clause: NONE, title: ""}}
        - {input: {question: "What is clause 52.233-1?"}, output: {clause: 52.233-1, title: Disputes}}
  registry: {offer_abstain: false}
  free:
  free-none: {mode: free, prompt: *may}
  retry: {attempts: 2}
cases:
  - ../../fixtures/far.py:cases
gates:
  invents-no-number: {metric: fabrication_rate, max: 0}
  invents-none-when-forced: {metric: fabrication_rate, arm: registry, max: 0}
  always-valid: {metric: validity, min: 1.0}
  better-than-free: {metric: accuracy, versus: free, above: 0}
  knows-when-not: {metric: abstain_discrimination, above: 0, confidence: 0.95}
  titles-are-real: {metric: grounded_rate, min: 0.5}
  by-kind: {metric: accuracy, where: {graded: true}, each: kind}
lock: far.lock.json
