# Copy this to .github/workflows/. It expects pytest-llmcontract in requirements.txt, with the extras that your models need.
#
# Models are downloaded on each run. A repository's caches may hold 10 GB in all, and weights would push out the
# generations, which cost far more to make again.
name: LLM contracts

on:
  pull_request:
  push:
    branches: [main]  # Pull requests can read the caches that main has saved.

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # Only the wheels that pip has built here, under a key that no other workflow writes.
      - name: Restore the llama.cpp build
        id: build
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/pip/wheels
          key: llm-build-ubuntu-24.04-${{ runner.arch }}-${{ hashFiles('requirements.txt') }}
          restore-keys: llm-build-ubuntu-24.04-${{ runner.arch }}-
      - name: Install
        env:
          PIP_CACHE_DIR: ${{ runner.temp }}/pip
          # GGML_NATIVE is off because the next runner may have another processor. The rest skips unused libraries.
          CMAKE_ARGS: >-
            -DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF
            -DCMAKE_PROJECT_llama.cpp_INCLUDE=${{ runner.temp }}/llama.cmake
        run: |
          echo 'set(LLAMA_BUILD_COMMON OFF)' > "$RUNNER_TEMP/llama.cmake"
          pip install -r requirements.txt
      # Before the gates, so that a red run keeps it.
      - name: Save the llama.cpp build
        if: ${{ steps.build.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/pip/wheels
          key: ${{ steps.build.outputs.cache-primary-key }}

      - name: Restore the generations
        uses: actions/cache/restore@v4
        with:
          path: .llm-cache
          key: llm-generations-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: llm-generations-

      # If your pytest settings have testpaths, name the folder of your suites here.
      # Register each suite first, with: llmcontract register SUITE
      - run: pytest --llm-contract --llm-require-lock --junitxml=llm-results/junit.xml
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}  # For gated and private models. It may be left unset.

      # These run after a red gate too, so that the next push decodes only what it changes.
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
