# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
name: stepwatch history

on:
  push:
    branches: ["main"]
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.plan.outputs.result }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 1
          persist-credentials: false
      - id: plan
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: machines

  # A workflow for each machine, so that an offline one holds back no other's results.
  machine:
    name: ${{ matrix.runner }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    permissions:
      actions: read # which commit a label accepted
      contents: write # the results branch
      pull-requests: read # who accepted a slowdown
      id-token: write # the deployment
      issues: write # one for each regression
      pages: write # the site
    uses: ./.github/workflows/stepwatch-machine.yml # zizmor: ignore[self-repository]
    with:
      runner: ${{ matrix.runner }}
      labels: ${{ toJSON(matrix.labels) }}
