# Study B: the first split's losses, with hard cases and controls. Run it with --llm-trace to see the answer's tokens.
contract: ../../contracts/studies/gsm8k.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
arms:
  integer: {align: auto}
  string:
  string-free: {mode: free}
cases:
  - ../../fixtures/gsm8k_cases.py:targeted
gates:
  controls-hold: {metric: accuracy, where: {reason: "control: both arms were right"}, min: 1.0}
  no-sign-flip: {metric: label_rate, label: sign_flip, max: 0}
  by-reason: {metric: accuracy, versus: string, each: reason}
lock: gsm8k-targeted.lock.json
