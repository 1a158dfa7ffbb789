# Study B again, on 50 problems that nothing was derived from.
contract: ../../contracts/studies/gsm8k.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
arms:
  integer: {align: auto}
  string:
cases:
  - ../../fixtures/gsm8k_cases.py:fresh_split
gates:
  recovers-five-points: {metric: accuracy, versus: string, min: 0.05}
  signs-repaired: {metric: label_rate, label: sign_flip, max: 0.02}
  always-valid: {metric: validity, min: 1.0}
  no-new-failure: {metric: regressions, versus: string, max: 2}
lock: gsm8k-fresh.lock.json
