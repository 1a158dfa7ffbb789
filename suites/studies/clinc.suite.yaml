# When should a classifier abstain: when it is told that it may, or when its own probability is low?
contract:
  extends: ../../contracts/studies/clinc.contract.yaml
  # Chosen on the other half, in clinc-tuning.suite.yaml.
  abstain: {value: none, below: 0.82}
model: ibm-granite/granite-4.0-350m
decoding: {max_tokens: 24}
probabilities: true
arms:
  threshold: {offer_abstain: false}
  instruction:
    contract:
      extends: ../../contracts/studies/clinc.contract.yaml
      prompt: {code: ../../fixtures/clinc.py:told_to_abstain}
cases:
  - ../../fixtures/clinc.py:second_half
gates:
  promise-kept: {metric: answered_accuracy, min: 0.8}
  coverage: {metric: coverage}
  discrimination: {metric: abstain_discrimination, versus: instruction, above: 0}
lock: clinc.lock.json
