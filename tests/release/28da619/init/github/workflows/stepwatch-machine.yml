# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
name: stepwatch machine

on:
  workflow_call:
    inputs:
      runner:
        type: string
        required: true
      labels:
        type: string
        required: true

permissions: {}

jobs:
  record:
    name: record
    runs-on: ${{ fromJSON(inputs.labels) }}
    concurrency: stepwatch-record-${{ inputs.runner }}
    permissions:
      actions: read # which commit a label accepted
      contents: write # the results branch
      issues: read # the listing of merged pull requests by label
      pull-requests: read # who accepted a slowdown
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: pull
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: pull
          token: ${{ github.token }}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: record
          runner: ${{ inputs.runner }}
      - if: always() && steps.pull.outcome == 'success'
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: push
          runner: ${{ inputs.runner }}
          token: ${{ github.token }}

  # It works from the results branch alone, so the newest of these can stand in for the others.
  publish:
    name: publish
    needs: record
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    concurrency: stepwatch-publish
    environment: github-pages
    permissions:
      contents: read
      id-token: write # the deployment
      issues: write # one for each regression
      pages: write # the site
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: publish
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: publish
          token: ${{ github.token }}
          out: ${{ runner.temp }}/stepwatch-site
      - if: steps.publish.outputs.result == 'deploy'
        uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: stepwatch-site-${{ inputs.runner }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/stepwatch-site
      - if: steps.publish.outputs.result == 'deploy'
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        with:
          artifact_name: stepwatch-site-${{ inputs.runner }}-${{ github.run_attempt }}
      - if: steps.publish.outputs.result == 'keep'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: stepwatch-site-${{ inputs.runner }}
          path: ${{ runner.temp }}/stepwatch-site
          overwrite: true
          retention-days: 7
      - if: ${{ !cancelled() }}
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: issues
          token: ${{ github.token }}
