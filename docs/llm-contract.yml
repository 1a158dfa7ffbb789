# Copy this to .github/workflows/. It expects pytest-llmcontract in requirements.txt.
name: LLM contracts

on:
  pull_request:
  push:
    branches: [main]  # Pull requests can read the caches that main has saved.

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # The wheel is cached, and the next runner may have another processor.
      CMAKE_ARGS: -DGGML_NATIVE=OFF
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt

      - name: Restore the models
        id: models
        uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmcontract/models
          key: llm-models-${{ hashFiles('**/*.suite.yaml') }}
          restore-keys: llm-models-
      - name: Restore the generations
        uses: actions/cache/restore@v4
        with:
          path: .llm-cache
          key: llm-generations-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: llm-generations-

      - run: pytest --llm-contract suites --junitxml=llm-results/junit.xml

      # These run after a red gate too, so that the next push decodes only what it changes.
      - name: Save the models
        if: ${{ !cancelled() && steps.models.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/llmcontract/models
          key: ${{ steps.models.outputs.cache-primary-key }}
      - name: Save the generations
        if: ${{ always() }}
        uses: actions/cache/save@v4
        with:
          path: .llm-cache
          key: llm-generations-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: llm-results
          path: llm-results
