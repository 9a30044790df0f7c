<% from "steps.jinja" import TO_BASE, checkout, plan %>
name: stepwatch pull request

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: stepwatch-${{ github.ref }}
  cancel-in-progress: true

jobs:
<< plan(action, "plan") >>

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
<< checkout(action, 0) >>
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: measure
          runner: ${{ matrix.runner }}
          shard: ${{ matrix.shard }}
          out: ${{ runner.temp }}/stepwatch-part
      - if: ${{ !cancelled() }}
        uses: << action["upload-artifact"] >>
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
<< checkout(action, TO_BASE) >>
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: report
          token: ${{ github.token }}
          out: ${{ runner.temp }}/stepwatch-report
      - if: ${{ !cancelled() }}
        uses: << action["upload-artifact"] >>
        with:
          name: stepwatch-report
          path: ${{ runner.temp }}/stepwatch-report
          overwrite: true
