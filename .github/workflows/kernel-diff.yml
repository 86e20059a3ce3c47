# Shows, in the job summary, what a pull request does to the kernels' machine code.
name: Kernel diff

on:
  pull_request:
    paths: ["build/**", "gen/**", "templates/**", ".github/workflows/kernel-diff.yml"]

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      # HEAD is the pull request merged into its base, so HEAD^ is the base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # There is no PeachPy here, so this fails if the committed listings are stale.
      - name: Install Drupe and llvm-mca
        run: |
          sudo apt-get update && sudo apt-get install --yes --no-install-recommends llvm
          pip install .
      - name: Compare the kernels
        run: |
          drupe diff HEAD^ HEAD --format markdown >> "$GITHUB_STEP_SUMMARY"
          drupe diff HEAD^ HEAD --format html > kernel-diff.html
      - uses: actions/upload-artifact@v4
        with:
          name: kernel-diff
          path: kernel-diff.html
