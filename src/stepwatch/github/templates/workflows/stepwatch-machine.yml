<% from "steps.jinja" import checkout %>
<% from "permissions.jinja" import to_publish, to_record %>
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
<< to_record() >>
    steps:
<< checkout(action, 0) >>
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
<% if service.pages is true %>
    environment: github-pages
<% endif %>
    permissions:
<% if service.pages is string %>
      contents: write # a site that is served from a branch
<% else %>
      contents: read
<% endif %>
<< to_publish(service) >>    steps:
<< checkout(action, 0) >>
      - id: publish
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: publish
          token: ${{ github.token }}
          out: ${{ runner.temp }}/stepwatch-site
<% if service.pages is true %>
      - if: steps.publish.outputs.result == 'deploy'
        uses: << action["upload-pages-artifact"] >>
        with:
          name: stepwatch-site-${{ inputs.runner }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/stepwatch-site
      - if: steps.publish.outputs.result == 'deploy'
        uses: << action["deploy-pages"] >>
        with:
          artifact_name: stepwatch-site-${{ inputs.runner }}-${{ github.run_attempt }}
<% endif %>
      - if: steps.publish.outputs.result == 'keep'
        uses: << action["upload-artifact"] >>
        with:
          name: stepwatch-site-${{ inputs.runner }}
          path: ${{ runner.temp }}/stepwatch-site
          overwrite: true
          retention-days: 7
<% if service.issues %>
      - if: ${{ !cancelled() }}
        uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: issues
          token: ${{ github.token }}
<% endif %>
