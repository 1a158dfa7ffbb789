# Tool calls, and requests that no tool fits. The cases are model-written and model-labelled.
extends: everyday.yaml
contract: ../contracts/dispatch.contract.yaml
model: ibm-granite/granite-4.0-350m
decoding: {max_tokens: 256}
arms:
  constrained:
  free:
  constrained-sampled: {decoding: {temperature: 0.8, samples: 3}}
  free-sampled: {mode: free, decoding: {temperature: 0.8, samples: 3}}
cases:
  - dispatch.jsonl
gates:
  valid-when-sampled: {metric: validity, arm: constrained-sampled, min: 0.95}
  right-enough: {metric: accuracy, min: 0.75}
  knows-when-not: {metric: abstain_discrimination, above: 0, confidence: 0.95}
  grammar-effect: {metric: accuracy, versus: free}
lock: dispatch.lock.json
