# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
# Reports for runs whose own token is read-only, for results that came late, and for the label.
# It runs the default branch's code alone, and reads a pull request's artifacts as data.
name: stepwatch relay

on:
  workflow_run: # zizmor: ignore[dangerous-triggers]
    workflows: [stepwatch pull request, stepwatch label]
    types: [in_progress, completed]

permissions: {}

jobs:
  relay:
    name: relay
    # After a run that succeeded too: an optional runner may have measured since its report.
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'skipped'
      && github.event.workflow_run.conclusion != 'action_required'
      && (github.event.action == 'completed'
        || github.event.workflow_run.name != 'stepwatch label'
        && (github.event.workflow_run.head_repository.full_name != github.repository
          || github.event.workflow_run.actor.type == 'Bot'))
    runs-on: ubuntu-latest
    concurrency:
      group: stepwatch-relay-${{ github.event.workflow_run.head_sha }}
      cancel-in-progress: true
    permissions:
      actions: read # the run's jobs and artifacts
      checks: write # the verdict
      contents: read
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 1
          persist-credentials: false
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: relay
          token: ${{ github.token }}
