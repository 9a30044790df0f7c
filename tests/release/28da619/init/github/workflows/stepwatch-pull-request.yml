# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
name: stepwatch pull request

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: stepwatch-${{ github.ref }}
  cancel-in-progress: true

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
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
          persist-credentials: false
      - id: plan
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: plan

  measure:
    name: measure ${{ matrix.part }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: measure
          runner: ${{ matrix.runner }}
          shard: ${{ matrix.shard }}
          out: ${{ runner.temp }}/stepwatch-part
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: stepwatch-part-${{ matrix.part }}
          path: ${{ runner.temp }}/stepwatch-part
          overwrite: true

  # It has no `needs`, which would wait a day for an offline runner. It watches a deadline.
  report:
    name: report
    runs-on: ubuntu-latest
    permissions:
      actions: read # the other jobs and their artifacts
      checks: write # the verdict
      contents: read
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
          persist-credentials: false
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: report
          token: ${{ github.token }}
          out: ${{ runner.temp }}/stepwatch-report
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: stepwatch-report
          path: ${{ runner.temp }}/stepwatch-report
          overwrite: true
