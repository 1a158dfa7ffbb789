# Slot extraction, with credit for each slot. The cases are model-written and model-labelled.
extends: everyday.yaml
contract: ../contracts/slots.contract.yaml
decoding: {max_tokens: 112}
arms: [constrained, free]
cases: slots.jsonl
gates:
  finds-slots: {metric: recall, at: /slots, min: 0.6}
  invents-few: {metric: precision, at: /slots, min: 0.6}
  right-mode: {metric: accuracy, at: /mode, min: 0.8}
  grammar-effect: {metric: f1, at: /slots, versus: free}
lock: slots.lock.json
