# What the everyday suites share. Each names this file under `extends`.
model: HuggingFaceTB/SmolLM2-360M-Instruct
gates:
  always-valid: {metric: validity, min: 1.0}
