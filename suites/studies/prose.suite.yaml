# Study E: does a frozen library cover outside tasks? The direct arm answers one hidden row, not all of them.
contract: ../../contracts/studies/prose.contract.yaml
arms:
  full: {mode: free, model: "python:../../fixtures/prose_model.py:full"}
  office: {mode: free, model: "python:../../fixtures/prose_model.py:office"}
  joins: {mode: free, model: "python:../../fixtures/prose_model.py:joins"}
  core: {mode: free, model: "python:../../fixtures/prose_model.py:core"}
  direct:
    contract: ../../contracts/studies/prose-direct.contract.yaml
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    decoding: {max_tokens: 48}
cases:
  - ../../fixtures/prose_cases.py:cases
gates:
  covers-half: {metric: accuracy, min: 0.5}
  covers-half-of-each-split: {metric: accuracy, each: split, min: 0.5}
  few-coincidences: {metric: label_rate, label: coincidence, max: 0.25}
  rounding-helps: {metric: accuracy, versus: office, above: 0}
  by-family: {metric: accuracy, each: family}
  by-feature: {metric: accuracy, each: feature}
lock: prose.lock.json
