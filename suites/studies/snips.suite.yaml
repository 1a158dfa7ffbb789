# Partial credit on real requests: each slot that is found counts, even where the whole answer is not right.
contract:
  prompt: {code: ../../fixtures/snips.py:build_messages}
  output: {pydantic: ../../fixtures/snips.py:Slots}
  compare:
    /slots: {unordered: true, casefold: true, strip: true}
model: ibm-granite/granite-4.0-350m
decoding: {max_tokens: 192}
arms: [constrained, free]
cases:
  - ../../fixtures/snips.py:cases
gates:
  always-valid: {metric: validity, min: 1.0}
  precision: {metric: precision, at: /slots}
  recall: {metric: recall, at: /slots}
  f1: {metric: f1, at: /slots}
  whole: {metric: accuracy}
  grammar-is-free: {metric: f1, at: /slots, versus: free, min: -0.05, confidence: 0.95}
lock: snips.lock.json
