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
      id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with: {python-version: "3.12"}
    # Only for the steps that run the project's code, none of which has a token that can write.
    - if: runner.environment == 'github-hosted' && contains(fromJSON('["measure", "record", "find"]'), inputs.step)
      uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: |
          ${{ runner.tool_cache }}/stepwatch/${{ github.repository }}/${{ fromJSON(inputs.matrix).fork && 'forks/' || '' }}tool
          ${{ runner.tool_cache }}/stepwatch/${{ github.repository }}/${{ fromJSON(inputs.matrix).fork && 'forks/' || '' }}environments
        key: stepwatch-built-${{ fromJSON(inputs.matrix).runner }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('**/*requirements*.txt', '**/requirements/*', '**/constraints*.txt', '**/environment*.y*ml', '**/pyproject.toml', '**/setup.py', '**/setup.cfg', '**/Pipfile*', '**/*.lock', '**/pylock*.toml', 'asv.conf.json', '.github/actions/stepwatch/action.yml') }}
    - id: run
      shell: bash
      env:
        SOURCE: "."
        BASE: ${{ github.event.merge_group.base_sha || github.event_name == 'pull_request' && 'HEAD^1' || '' }}
        STEP: ${{ inputs.step }}
        RUNNER_PYTHON: ${{ fromJSON(inputs.matrix).python }}
        GITHUB_TOKEN: ${{ inputs.token }}
        STEPWATCH_WORKFLOWS: "3"
        STEPWATCH_PREFIX: stepwatch
        STEPWATCH_CONFIG: "asv.conf.json"
        STEPWATCH_RUNNER: ${{ inputs.runner || fromJSON(inputs.matrix).runner }}
        STEPWATCH_SHARD: ${{ fromJSON(inputs.matrix).shard }}
        STEPWATCH_ONLY: ${{ fromJSON(inputs.matrix).only }}
        STEPWATCH_FORK: ${{ fromJSON(inputs.matrix).fork && 'true' || '' }}
        STEPWATCH_OUT: ${{ inputs.out || format('{0}/stepwatch-{1}', runner.temp, inputs.step) }}
      run: |
        fail() { echo "::error title=stepwatch::$1"; exit 2; }
        tool="$RUNNER_TOOL_CACHE/$STEPWATCH_PREFIX/$GITHUB_REPOSITORY/${STEPWATCH_FORK:+forks/}tool"
        add() { "$tool/bin/pip" install --quiet --no-deps "$@"; }
        provide() { # a source, and the commit that holds it if it is a path
          local source="$1" pin="$1"
          [[ "$1" != .* ]] || pin=$(git ls-tree "$2" -- "$1" | git hash-object --stdin)
          [ "$(cat "$tool/pin" 2>/dev/null)" = "$pin" ] && "$tool/bin/python" -Pc 'import filelock' && return
          for python in "$RUNNER_PYTHON" python3 python3.{11..14} ""; do
            "$python" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
          done
          [ "$python" ] || fail 'Install Python 3.11 or later with venv, and name it as the "python" of this runner.'
          "$python" -I -m venv --clear "$tool" && add setuptools==84.2.1 || return
          if [[ "$1" = .* ]] && ! git diff --quiet "$2" HEAD -- "$1"; then
            source="$tool/source/$1"
            mkdir "$tool/source" && git archive "$2" -- "$1" | tar -xC "$tool/source" || return
          fi
          add --no-build-isolation -- "$source" &&
            add --no-compile --requirement "$tool"/lib/*/site-packages/stepwatch/github/workflows/pins.txt &&
            echo "$pin" >"$tool/pin"
        }
        # A pull request is judged by its base's stepwatch, unless that cannot run these workflows.
        of_base() { git show "$BASE:.github/actions/$STEPWATCH_PREFIX/action.yml" 2>/dev/null | sed -nE "s/^ +$1: [\"'](.*)[\"']\r?$/\1/p"; }
        { [ "$BASE" ] && [ "$(of_base STEPWATCH_WORKFLOWS)" = "$STEPWATCH_WORKFLOWS" ] && provide "$(of_base SOURCE)" "$BASE"; } ||
          provide "$SOURCE" HEAD || fail 'Cannot install stepwatch. A private source needs "git_secret", which forks do not get.'
        exec "$tool/bin/python" -P -m stepwatch github "$STEP"
    - if: always() && inputs.artifact != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out || format('{0}/stepwatch-{1}', runner.temp, inputs.step) }}
        if-no-files-found: ignore
        overwrite: true
        retention-days: ${{ inputs.step == 'publish' && '7' || '0' }}
