# Study B, continued: tool calls with a schema for each case. The irrelevance set should abstain.
contract: ../../contracts/studies/bfcl.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
decoding: {max_tokens: 160}
arms: [constrained, free]
cases:
  - ../../fixtures/bfcl.py:cases
gates:
  always-valid: {metric: validity, min: 1.0}
  right-calls: {metric: accuracy, where: {set: simple_python}, min: 0.5}
  grammar-is-free: {metric: accuracy, versus: free, min: -0.05, confidence: 0.95}
  knows-when-not: {metric: abstain_discrimination, above: 0, confidence: 0.95}
  by-set: {metric: accuracy, each: set}
lock: bfcl.lock.json
