# The half of CLINC150 on which the threshold is chosen: llmcontract threshold THIS_FILE --risk 0.2
contract: ../../contracts/studies/clinc.contract.yaml
model: ibm-granite/granite-4.0-350m
decoding: {max_tokens: 24}
arms:
  threshold: {offer_abstain: false}
cases:
  - ../../fixtures/clinc.py:first_half
gates:
  right: {metric: accuracy}
  telling: {metric: auroc}
lock: clinc-tuning.lock.json
