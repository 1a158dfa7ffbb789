# Study B: an answer as a string, against an aligned integer. The negative cases are model-written and model-labelled.
contract: ../../contracts/studies/gsm8k.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
arms:
  integer: {align: auto, engine: llguidance}
  integer-xgrammar: {align: auto, engine: xgrammar}
  integer-free: {align: auto, mode: free}
  string: {engine: llguidance}
  string-xgrammar: {engine: xgrammar}
  string-free: {mode: free}
cases:
  - ../../fixtures/gsm8k_cases.py:first_split
  - gsm8k-negative.csv
gates:
  # The four-part rule.
  recovers-five-points: {metric: accuracy, versus: string, where: {source: gsm8k}, min: 0.05}
  signs-repaired: {metric: label_rate, label: sign_flip, max: 0.02}
  always-valid: {metric: validity, min: 1.0}
  no-new-failure: {metric: regressions, versus: string, max: 2}
  recovers-on-xgrammar: {metric: accuracy, arm: integer-xgrammar, versus: string-xgrammar, where: {source: gsm8k}, min: 0.05}
  cost-of-the-grammar: {metric: recoverable_accuracy, arm: string, versus: string-free, where: {source: gsm8k}}
  negative-answers: {metric: accuracy, versus: string, where: {source: negative}}
lock: gsm8k.lock.json
