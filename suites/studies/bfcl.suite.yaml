# Tool calls in the model's own format, with other tools for each case. The irrelevance set should call none.
contract: ../../contracts/studies/bfcl.contract.yaml
model: ibm-granite/granite-4.0-350m
decoding: {max_tokens: 512}
arms: [constrained, free]
cases:
  - ../../fixtures/bfcl.py:cases
gates:
  always-valid: {metric: validity, min: 1.0}
  right-calls: {metric: accuracy, where: {set: simple_python}, min: 0.5}
  grammar-is-free: {metric: accuracy, versus: free, min: -0.05, confidence: 0.95}
  knows-when-not: {metric: abstain_discrimination, above: 0, confidence: 0.95}
  by-set: {metric: accuracy, each: set}
  calls-found: {metric: recall}
  calls-right: {metric: precision}
lock: bfcl.lock.json
