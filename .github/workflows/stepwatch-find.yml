# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
name: stepwatch find
on:
  workflow_dispatch:
    inputs:
      range: {description: "The commits to search, as GOOD..BAD", required: true}
      bench: {description: "The benchmark, by name or as a regular expression", required: true}
      runner: {description: A runner's name from asv.conf.json. Empty means the first.}
      tool:
        description: The bisection to use. asv looks for a rise, unless inverted.
        type: choice
        options: [stepwatch, asv, asv --invert]
        default: stepwatch
permissions: {}

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions: {contents: read}
    outputs: {jobs: "${{ steps.plan.outputs.result }}"}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 1, persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        id: plan
        with: {step: machines, token: "${{ github.token }}"}

  find:
    name: find on ${{ matrix.runner }}
    needs: plan
    if: needs.plan.outputs.jobs != '[]'
    strategy: {fail-fast: false, matrix: {include: "${{ fromJSON(needs.plan.result == 'success' && needs.plan.outputs.jobs || '[]') }}"}}
    runs-on: ${{ matrix.labels }}
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, persist-credentials: false}
      - if: ${{ runner.environment == 'github-hosted' }}
        uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: "~/.cache/pip"
          key: stepwatch-${{ matrix.runner }}-${{ hashFiles('**/*requirements*.txt', '**/requirements/*', '**/constraints*.txt', '**/environment*.y*ml', '**/pyproject.toml', '**/setup.py', '**/setup.cfg', '**/Pipfile*', '**/*.lock', '**/pylock*.toml', 'asv.conf.json', '.github/actions/stepwatch/action.yml') }}
          restore-keys: stepwatch-${{ matrix.runner }}-
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: find, matrix: "${{ toJSON(matrix) }}"}
