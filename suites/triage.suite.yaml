# Ticket triage. The cases are model-written and model-labelled.
extends: everyday.yaml
contract: ../contracts/triage.contract.yaml
decoding: {max_tokens: 48}
arms: [constrained, free]
cases:
  - triage.csv
gates:
  right-enough: {metric: accuracy, min: 0.65}
  right-queue: {metric: macro_f1, at: /category, min: 0.7}
  in-each-language: {metric: accuracy, at: /category, each: lang, min: 0.5}
  finds-the-order: {metric: accuracy, at: /order, min: 0.8}
  grammar-is-free: {metric: accuracy, versus: free, min: -0.05}
lock: triage.lock.json
