# Tests a model against the contract. Run it with: pytest --llm-contract
contract: ../contracts/first.contract.yaml
model: HuggingFaceTB/SmolLM2-360M-Instruct
decoding: {max_tokens: 32}
# Each case runs once per arm. "constrained" forces the output to fit the schema, and is the arm under test.
# "free" sends the same prompt with no constraint, for comparison.
arms: [constrained, free]
cases:  # Model-labelled examples. Replace them with your own, inline or in a CSV, xlsx or JSONL file.
  - {id: kettle, input: {review: "Best kettle I have ever owned."}, expect: {sentiment: positive}}
  - {id: zip, input: {review: "The zip fell off on the first trip."}, expect: {sentiment: negative}}
  - {id: battery, input: {review: "The battery lasts all week. Love it."}, expect: {sentiment: positive}}
  - {id: smell, input: {review: "Smells awful and leaks."}, expect: {sentiment: negative}}
  - {id: gift, input: {review: "My daughter adores this gift."}, expect: {sentiment: positive}}
  - {id: refund, input: {review: "Useless. I want my money back."}, expect: {sentiment: negative}}
  - {id: setup, input: {review: "Easy to set up, and excellent sound."}, expect: {sentiment: positive}}
  - {id: screen, input: {review: "The screen cracked within an hour."}, expect: {sentiment: negative}}
  - {id: boots, input: {review: "Warm, dry and worth every penny."}, expect: {sentiment: positive}}
  - {id: support, input: {review: "Terrible quality, and nobody answers."}, expect: {sentiment: negative}}
gates:  # The run passes only if every gate does. min: 0.8 means at least 80% of the outputs.
  always-valid: {metric: validity, min: 1.0}
  right-enough: {metric: accuracy, min: 0.8}
