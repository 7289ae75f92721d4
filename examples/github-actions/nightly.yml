# Copy to .github/workflows/. The repository variables EVALPIPE_GIT and EVALPIPE_REV name evalpipe's
# source and commit. Each job has an empty store, so its baseline comes from the tracking server.
name: Nightly evaluation
on:
  schedule:
    - cron: "17 2 * * *" # UTC
  workflow_dispatch:
concurrency: nightly-evaluation
permissions:
  contents: read
jobs:
  evaluate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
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
        run: evalpipe run pipeline.toml --scheduled --markdown "$GITHUB_STEP_SUMMARY"
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          EVALPIPE_WEBHOOK: ${{ secrets.EVALPIPE_WEBHOOK }}
