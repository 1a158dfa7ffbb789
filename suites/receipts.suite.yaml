# Totals in three number formats. The cases are model-written and model-labelled.
extends: everyday.yaml
contract: ../contracts/receipts.contract.yaml
decoding: {max_tokens: 64}
arms:
  constrained:
  free:
  constrained-sampled: {decoding: {temperature: 0.8, samples: 3}}
  free-sampled: {mode: free, decoding: {temperature: 0.8, samples: 3}}
cases:
  - receipts.csv
gates:
  valid-when-sampled: {metric: validity, arm: constrained-sampled, min: 0.95}
  right-enough: {metric: accuracy, min: 0.5}
  totals-by-format: {metric: accuracy, at: /total, each: format}
  grammar-effect: {metric: accuracy, versus: free}
lock: receipts.lock.json
