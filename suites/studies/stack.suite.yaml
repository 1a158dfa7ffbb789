# Study D: programs, judged by running them. The model is prompted; stack-adapter.suite.yaml has the trained one.
contract: ../../contracts/studies/stack.contract.yaml
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
decoding: {max_tokens: 96}
arms:
  constrained:
  free:
  resample: {attempts: 3}
  parse-first: {mode: free, contract: ../../contracts/studies/stack-parse.contract.yaml}
  direct: {mode: free, contract: ../../contracts/studies/stack-direct.contract.yaml, decoding: {max_tokens: 40}}
  gold:
  oracle-parse:
    mode: free
    contract: ../../contracts/studies/stack-parse.contract.yaml
    model: python:../../fixtures/stack_tasks.py:oracle_parse
cases:
  - ../../fixtures/stack_tasks.py:cases
gates:
  gold-is-right: {metric: accuracy, arm: gold, min: 1.0}
  oracle-is-right: {metric: accuracy, arm: oracle-parse, min: 1.0}
  every-program-runs: {metric: validity, min: 1.0}
  # A rise in validity is not enough: more programs must be right.
  beats-free: {metric: accuracy, versus: free, above: 0, confidence: 0.95}
  beats-resampling: {metric: accuracy, versus: resample, above: 0}
  beats-parsing: {metric: accuracy, versus: parse-first, above: 0}
  beats-direct: {metric: accuracy, versus: direct, above: 0}
  by-depth: {metric: accuracy, where: {wording: plain}, each: depth}
  by-wording: {metric: accuracy, each: wording}
lock: stack.lock.json
