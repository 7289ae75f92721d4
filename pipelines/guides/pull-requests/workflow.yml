# Move this file to .github/workflows/. The repository variable EVALPIPE_PACKAGE says what pip
# installs, such as the URL of an evalpipe wheel.
name: Evaluate
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  evaluate:
    runs-on: ubuntu-latest
    env:
      OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$PACKAGE"
        env:
          PACKAGE: ${{ vars.EVALPIPE_PACKAGE }}
      - name: Score the target branch, then the pull request
        run: |
          git switch -q --detach "origin/$GITHUB_BASE_REF"
          evalpipe run --baseline none --out base || [ $? = 1 ]
          git switch -q --detach "$GITHUB_SHA"
          evalpipe run --baseline base --markdown comment.md
      - name: Post the comparison
        # A pull request from a fork may not write comments.
        if: ${{ !cancelled() && hashFiles('comment.md') != '' && !github.event.pull_request.head.repo.fork }}
        run: gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
