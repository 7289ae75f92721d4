# Copy to .github/workflows/, beside nightly.yml, whose last passed run is the baseline here.
# A pull request's own run never becomes a baseline.
name: Evaluate pull request
on: pull_request
concurrency:
  group: evaluation-${{ github.ref }}
  cancel-in-progress: true
permissions:
  contents: read
  pull-requests: write
jobs:
  evaluate:
    # Pull requests from forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/evalpipe
          key: evalpipe-${{ runner.os }}-${{ vars.EVALPIPE_REV }}
      - name: Install evalpipe
        if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$SOURCE" --rev "$REV" evalpipe-cli
        env:
          SOURCE: ${{ vars.EVALPIPE_GIT }}
          REV: ${{ vars.EVALPIPE_REV }}
      - name: Evaluate
        run: evalpipe run pipeline.toml --baseline last-passed --markdown comparison.md
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
      - name: Post the comparison
        if: ${{ !cancelled() && hashFiles('comparison.md') != '' }}
        run: gh pr comment "$NUMBER" --body-file comparison.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
