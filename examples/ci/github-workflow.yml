# Copy to .github/workflows/torchguard.yml, and put the URL of your copy of torchguard below.
name: torchguard

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Install by URL: "torchguard" on PyPI is an unrelated package.
  TORCHGUARD_SOURCE: git+REPOSITORY_URL@COMMIT

jobs:
  check:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # The upload needs it in a private repository.
      security-events: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install "$TORCHGUARD_SOURCE"
      - name: Annotate the findings
        run: torchguard check --format github
      # The last two steps need code scanning. Leave them out where it is not enabled.
      - name: Write SARIF
        if: ${{ !cancelled() }}
        # Status 1 means findings, for which the step above has failed already.
        run: torchguard check --format sarif --output torchguard.sarif || test $? -eq 1
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() && hashFiles('torchguard.sarif') != '' }}
        with:
          sarif_file: torchguard.sarif
          category: torchguard-check

  guard:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install --editable . "$TORCHGUARD_SOURCE"
      - name: Run a short job under the guard
        run: torchguard run -- python train.py
      - name: Annotate the findings
        if: ${{ !cancelled() }}
        run: torchguard report --format github

  parity:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install --editable . "$TORCHGUARD_SOURCE"
      # Make the file with this command and commit it, and again after each change that you mean:
      #   torchguard parity --save parity.json -- python train.py
      - name: Check that the arithmetic is unchanged
        run: torchguard parity --reference parity.json -- python train.py
