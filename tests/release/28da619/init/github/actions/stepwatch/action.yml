# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
name: stepwatch
description: Install stepwatch, unless this runner has it, and run one `stepwatch github` step.
inputs:
  step:
    description: The step to run. `stepwatch github --help` lists them.
    required: true
  token:
    description: For the steps that talk to GitHub. A step that measures gets none.
  runner:
    description: The runner's name in the configuration.
  shard:
    description: Which of the runner's shards to measure, from 1.
  out:
    description: The folder to write to.
outputs:
  result:
    description: What the step has to tell the next one.
    value: ${{ steps.run.outputs.result }}
runs:
  using: composite
  steps:
    - if: runner.environment == 'github-hosted'
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
    - name: Install stepwatch
      shell: bash
      env:
        SOURCE: "git+https://example.com/stepwatch@0000000000000000000000000000000000000000"
      run: |
        tool="$RUNNER_TOOL_CACHE/stepwatch/$GITHUB_REPOSITORY/tool"
        pin="$SOURCE"
        if [ ! -x "$tool/bin/python" ] || [ "$(cat "$tool/pin" 2>/dev/null)" != "$pin" ]; then
          python3 -I -m venv --clear "$tool"
          "$tool/bin/pip" install --quiet -- "$SOURCE"
          echo "$pin" >"$tool/pin"
        fi
    - name: Run stepwatch
      id: run
      shell: bash
      env:
        STEP: ${{ inputs.step }}
        GITHUB_TOKEN: ${{ inputs.token }}
        STEPWATCH_CONFIG: "asv.conf.json"
        STEPWATCH_RUNNER: ${{ inputs.runner }}
        STEPWATCH_SHARD: ${{ inputs.shard }}
        STEPWATCH_OUT: ${{ inputs.out }}
      run: exec "$RUNNER_TOOL_CACHE/stepwatch/$GITHUB_REPOSITORY/tool/bin/python" -P -m stepwatch github "$STEP"
