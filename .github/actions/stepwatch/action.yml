# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
name: stepwatch
description: Install stepwatch, unless this runner has it, and run one `stepwatch github` step.
inputs:
  step: {description: The step to run. `stepwatch github --help` lists them., required: true}
  token: {description: For the steps that talk to GitHub. A pull request's code gets none.}
  runner: {description: The runner's name in the configuration.}
  matrix: {description: The job's entry in the matrix that a planning step made., default: "{}"}
  out: {description: The folder to write to.}
  artifact: {description: The name under which to upload what the step writes.}
outputs:
  result: {description: What the step has to tell the next one., value: "${{ steps.run.outputs.result }}"}
  watch: {description: Whether a runner could be offline., value: "${{ steps.run.outputs.watch }}"}
  verdict: {description: The verdict in one word., value: "${{ steps.run.outputs.verdict }}"}
runs:
  using: composite
  steps:
    - if: runner.environment == 'github-hosted'
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with: {python-version: "3.12"}
    - id: run
      shell: bash
      env:
        SOURCE: "."
        STEP: ${{ inputs.step }}
        RUNNER_PYTHON: ${{ fromJSON(inputs.matrix).python }}
        GITHUB_TOKEN: ${{ inputs.token }}
        STEPWATCH_WORKFLOWS: "2"
        STEPWATCH_CONFIG: "asv.conf.json"
        STEPWATCH_RUNNER: ${{ inputs.runner || fromJSON(inputs.matrix).runner }}
        STEPWATCH_SHARD: ${{ fromJSON(inputs.matrix).shard }}
        STEPWATCH_ONLY: ${{ fromJSON(inputs.matrix).only }}
        STEPWATCH_FORK: ${{ fromJSON(inputs.matrix).fork && 'true' || '' }}
        STEPWATCH_OUT: ${{ inputs.out || format('{0}/stepwatch-{1}', runner.temp, inputs.step) }}
      run: |
        fail() { echo "::error title=stepwatch::$1"; exit 2; }
        tool="$RUNNER_TOOL_CACHE/stepwatch/$GITHUB_REPOSITORY/${STEPWATCH_FORK:+forks/}tool"
        pin="$SOURCE $(git rev-parse HEAD)"
        if [ "$(cat "$tool/pin" 2>/dev/null)" != "$pin" ] || ! "$tool/bin/python" -Pc 'import filelock'; then
          for python in "$RUNNER_PYTHON" python3 python3.{11..14} ""; do
            "$python" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
          done
          [ "$python" ] || fail 'Install Python 3.11 or later with venv, and name it as the "python" of this runner.'
          "$python" -I -m venv --clear "$tool"
          add() { "$tool/bin/pip" install --quiet --no-deps "$@"; }
          add setuptools==84.2.1
          add --no-build-isolation -- "$SOURCE" || fail 'Cannot install stepwatch. A private source needs "git_secret", which forks do not get.'
          add --requirement "$tool"/lib/*/site-packages/stepwatch/github/workflows/pins.txt
          echo "$pin" >"$tool/pin"
        fi
        exec "$tool/bin/python" -P -m stepwatch github "$STEP"
    - if: always() && inputs.artifact != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out || format('{0}/stepwatch-{1}', runner.temp, inputs.step) }}
        if-no-files-found: ignore
        overwrite: true
        retention-days: ${{ inputs.step == 'publish' && '7' || '0' }}
