# Shows, in the job summary, what a pull request does to the kernels' machine code, and fails
# if one is wrong or slower. It runs the pull request's code, so it has no secrets and cannot write.
name: Kernel diff

on:
  pull_request:
    paths: ["build/**", "gen/**", "templates/**", ".github/workflows/kernel-diff.yml"]

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      # HEAD is the pull request merged into its base, so HEAD^ is the base.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # There is no PeachPy here, so this fails if the committed listings are stale.
      - name: Install Drupe and llvm-mca
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends llvm debian-archive-keyring
          pip install .
      # Not every runner has AVX-512. Without the emulator, a kernel that cannot be run fails.
      - name: Fetch Bochs
        id: bochs
        continue-on-error: true
        run: drupe check --get-bochs
      - name: Compare the kernels
        env:
          ALSO: ${{ steps.bochs.outcome == 'failure' && '--fail-on untested' || '' }}
        run: |
          drupe diff HEAD^ HEAD --format html > kernel-diff.html
          drupe diff HEAD^ HEAD --fail-on wrong,slower $ALSO --format markdown >> "$GITHUB_STEP_SUMMARY"
      # A change to a twin or to a case leaves the listings as they were.
      - name: Check every kernel that this runner has the instructions for
        run: drupe check --native
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: kernel-diff
          path: kernel-diff.html
