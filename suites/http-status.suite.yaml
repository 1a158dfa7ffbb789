# A registry with abstention. The cases are model-written and model-labelled.
extends: everyday.yaml
contract: ../contracts/http-status.contract.yaml
decoding: {max_tokens: 48}
arms:
  constrained:
  must-answer: {offer_abstain: false}
  free:
cases:
  - http-status.csv
gates:
  invents-no-code: {metric: fabrication_rate, max: 0}
  right-enough: {metric: accuracy, min: 0.4}
  knows-when-not: {metric: abstain_discrimination, above: 0}
  phrase-fits-code: {metric: grounded_rate}
lock: http-status.lock.json
