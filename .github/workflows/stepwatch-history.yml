# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
name: stepwatch history
on:
  push:
    branches: ["main"]
  workflow_dispatch:
    inputs:
      runner: {description: A runner's name from asv.conf.json. Empty means all that record.}
      nightly: {description: Only the runners that record nightly., type: boolean}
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

  # A workflow for each machine, so that an offline one holds back no other's results.
  machine:
    name: ${{ matrix.runner }}
    needs: plan
    if: needs.plan.outputs.jobs != '[]'
    strategy: {fail-fast: false, matrix: {include: "${{ fromJSON(needs.plan.result == 'success' && needs.plan.outputs.jobs || '[]') }}"}}
    # The most that its jobs may have. The one that runs on the machine only reads.
    permissions: {actions: write, contents: write, issues: write, pull-requests: read, statuses: read, id-token: write, pages: write}
    uses: ./.github/workflows/stepwatch-machine.yml # zizmor: ignore[self-repository]
    with: {runner: "${{ matrix.runner }}", labels: "${{ toJSON(matrix.labels) }}", matrix: "${{ toJSON(matrix) }}"}
