# Tool dispatch, with a tool that means "none of these". The cases are model-written and model-labelled.
contract: ../contracts/dispatch.contract.yaml
model: HuggingFaceTB/SmolLM2-360M-Instruct
decoding: {max_tokens: 48}
arms:
  constrained:
  free:
  constrained-sampled: {decoding: {temperature: 0.8, samples: 3}}
  free-sampled: {mode: free, decoding: {temperature: 0.8, samples: 3}}
cases:
  - dispatch.csv
gates:
  always-valid: {metric: validity, min: 1.0}
  valid-when-sampled: {metric: validity, arm: constrained-sampled, min: 0.95}
  right-enough: {metric: accuracy, min: 0.75}
  knows-when-not: {metric: abstain_discrimination, above: 0, confidence: 0.95}
  grammar-effect: {metric: accuracy, versus: free}
lock: dispatch.lock.json
