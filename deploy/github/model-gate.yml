# Copy this to .github/workflows/ and set the values under `env`. docs/suites.md explains it.
name: Model gate

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where Understudy is, such as git+URL@COMMIT. `.` is right only in its own repository.
  PACKAGE: .
  SUITE: fixtures/suites/books/suite.yaml
  RECORDING: fixtures/suites/books/recordings/baseline.jsonl
  REGRESSED_RECORDING: fixtures/suites/books/recordings/regressed.jsonl
  MODEL: acme/steady
  MAX_COST_USD: "1"

jobs:
  # Needs no key and spends nothing, so it also runs on pull requests from forks.
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - id: install
        run: pip install "$PACKAGE"
      - name: The recording passes the gate
        run: >-
          understudy eval "$SUITE" --replay "$RECORDING"
          --markdown "$GITHUB_STEP_SUMMARY" --junit "$RUNNER_TEMP/junit.xml"
      - name: A regressed recording fails it
        # Only 1 will do: a stale recording or a broken suite exits 3, and proves nothing.
        run: |
          code=0
          understudy eval "$SUITE" --replay "$REGRESSED_RECORDING" || code=$?
          if [ "$code" -ne 1 ]; then
            echo "The regressed recording exited $code, not 1." >&2
            exit 1
          fi
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: junit
          path: ${{ runner.temp }}/junit.xml

  # A recording cannot show that a provider has changed a model.
  live:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - id: install
        run: pip install "$PACKAGE"
      - name: The live model passes the gate
        env:
          OPENROUTER_API_KEY: ${{ secrets.OPENROUTER_API_KEY }}
        run: >-
          understudy eval "$SUITE" --model "$MODEL" --max-cost "$MAX_COST_USD"
          --markdown "$GITHUB_STEP_SUMMARY"
