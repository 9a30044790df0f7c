# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
name: stepwatch pull request
# A change of base is an edit. Any other edit starts no job and ends no run.
run-name: "[${{ (github.event.action != 'edited' || github.event.changes.base) && format('into {0}', github.base_ref || 'queue') || 'edit' }}] ${{ github.event.pull_request.title || github.ref_name }}"
on:
  pull_request:
    types: [opened, synchronize, reopened, edited]
  merge_group:
permissions: {}
concurrency: {group: "stepwatch-${{ (github.event.action != 'edited' || github.event.changes.base) && github.ref || github.run_id }}", cancel-in-progress: true}

jobs:
  plan:
    name: plan
    if: (github.event.action != 'edited' || github.event.changes.base)
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions: {contents: read, pull-requests: read, statuses: write}
    outputs: {jobs: "${{ steps.plan.outputs.result }}", watch: "${{ steps.plan.outputs.watch }}"}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: "${{ github.event_name == 'merge_group' && '0' || '2' }}", persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        id: plan
        with: {step: plan, token: "${{ github.token }}"}

  measure:
    name: measure ${{ matrix.part }}
    needs: plan
    if: needs.plan.outputs.jobs != '[]'
    strategy: {fail-fast: false, matrix: {include: "${{ fromJSON(needs.plan.result == 'success' && needs.plan.outputs.jobs || '[]') }}"}}
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 180
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, persist-credentials: false}
      - if: ${{ !matrix.fork && (github.event.pull_request.head.repo.full_name || github.repository) == github.repository && runner.environment == 'github-hosted' }}
        uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: "~/.cache/pip"
          key: stepwatch-${{ matrix.runner }}-${{ hashFiles('**/*requirements*.txt', '**/requirements/*', '**/constraints*.txt', '**/environment*.y*ml', '**/pyproject.toml', '**/setup.py', '**/setup.cfg', '**/Pipfile*', '**/*.lock', '**/pylock*.toml', 'asv.conf.json', '.github/actions/stepwatch/action.yml') }}
          restore-keys: stepwatch-${{ matrix.runner }}-
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: measure, matrix: "${{ toJSON(matrix) }}", artifact: "stepwatch-part-${{ matrix.part }}"}

  # `report` would wait a day for an offline runner. This job then reports, and ends the run.
  watch:
    name: watch
    needs: plan
    if: needs.plan.outputs.watch == 'true' && github.run_attempt == 1
    runs-on: ubuntu-latest
    permissions: {actions: write, checks: write, contents: read, pull-requests: write, statuses: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: "${{ github.event_name == 'merge_group' && '0' || '2' }}", persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: watch, artifact: "stepwatch-report", token: "${{ github.token }}"}

  report:
    name: report
    needs: [plan, measure, watch]
    if: ${{ !cancelled() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions: {actions: read, checks: write, contents: read, pull-requests: write, statuses: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: "${{ github.event_name == 'merge_group' && '0' || '2' }}", persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        id: stepwatch
        with: {step: report, artifact: "stepwatch-report", token: "${{ github.token }}"}
