# The triage cases as an upgrade gate. Name the two sides with --llm-model and --llm-baseline.
contract: ../../contracts/triage.contract.yaml
model: HuggingFaceTB/SmolLM2-360M-Instruct
decoding: {max_tokens: 48}
cases:
  - ../triage.csv
gates:
  always-valid: {metric: validity, min: 1.0}
  no-regression: {metric: accuracy, versus: baseline, min: -0.1, confidence: 0.95}
lock: upgrade.lock.json
