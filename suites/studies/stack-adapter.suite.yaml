# Study D: an adapter trained on one-step tasks, against its base. First run: python fixtures/train_stack_adapter.py
contract: ../../contracts/studies/stack.contract.yaml
model: {name: HuggingFaceTB/SmolLM2-360M-Instruct, adapter: ../../.tools/stack-adapter}
decoding: {max_tokens: 96}
arms:
  adapter: {engine: llguidance}
  adapter-free: {mode: free}
  base: {engine: llguidance, model: {name: HuggingFaceTB/SmolLM2-360M-Instruct, backend: transformers}}
cases:
  - ../../fixtures/stack_tasks.py:cases
gates:
  every-program-runs: {metric: validity, min: 1.0}
  adapter-helps: {metric: accuracy, versus: base, above: 0, confidence: 0.95}
  grammar-helps: {metric: accuracy, versus: adapter-free, above: 0}
  by-depth: {metric: accuracy, where: {wording: plain}, each: depth}
lock: stack-adapter.lock.json
