name: evalpipe
description: Run an evalpipe pipeline, put its results in the job's summary, and fail when a gate does
branding:
  icon: bar-chart-2
  color: blue

inputs:
  pipeline:
    description: The pipeline file
    default: pipeline.toml
  out:
    description: The folder or URL for the result files
    default: evalpipe-results
  arguments:
    description: Further arguments of `evalpipe run`, one a line, such as `--baseline=pinned`
    default: ""
  package:
    description: What pip installs, such as a wheel's URL. By default this action's own version is compiled
    default: ""

outputs:
  exit-code:
    description: 0 if all is well, 1 if a gate failed, 3 if the run is incomplete
    value: ${{ steps.run.outputs.exit-code }}
  markdown:
    description: The path of the results as Markdown, for a comment on a pull request
    value: ${{ steps.run.outputs.markdown }}
  json:
    description: The path of what `run --json` printed
    value: ${{ steps.run.outputs.json }}

runs:
  using: composite
  steps:
    - id: version
      shell: bash
      run: |
        sources=$(cd "$GITHUB_ACTION_PATH" && find Cargo.* crates python -type f | sort | git hash-object --stdin-paths)
        echo "sources=$(git hash-object --stdin <<<"$sources")" >>"$GITHUB_OUTPUT"
    - if: inputs.package == ''
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/evalpipe-wheel
        key: evalpipe-${{ runner.os }}-${{ runner.arch }}-${{ steps.version.outputs.sources }}
    - name: Install evalpipe
      shell: bash
      env:
        PACKAGE: ${{ inputs.package }}
      run: |
        wheels=$RUNNER_TEMP/evalpipe-wheel
        if [ -z "$PACKAGE" ]; then
          [ -d "$wheels" ] || python -m pip wheel --no-deps --wheel-dir "$wheels" "$GITHUB_ACTION_PATH"
          PACKAGE=$(find "$wheels" -name '*.whl')
        fi
        python -m pip install --quiet "$PACKAGE"
    - id: run
      name: Run the pipeline
      shell: bash
      env:
        PIPELINE: ${{ inputs.pipeline }}
        OUT: ${{ inputs.out }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        results=$(mktemp -d "$RUNNER_TEMP/evalpipe.XXXXXX")
        arguments=("$PIPELINE" "--out=$OUT" --json "--markdown=$results/results.md")
        while read -r argument; do
          [ -z "$argument" ] || arguments+=("$argument")
        done <<<"$ARGUMENTS"
        code=0
        python -m evalpipe run "${arguments[@]}" >"$results/results.json" || code=$?
        [ ! -f "$results/results.md" ] || cat "$results/results.md" >>"$GITHUB_STEP_SUMMARY"
        printf '%s\n' "exit-code=$code" "markdown=$results/results.md" "json=$results/results.json" >>"$GITHUB_OUTPUT"
        exit "$code"
