# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
# Reports for forks, labels and ended runs, and answers `/stepwatch` comments.
# It runs the default branch's code alone, and reads comments and artifacts as data.
name: stepwatch relay
on:
  issue_comment: {types: [created, deleted]}
  workflow_run: # zizmor: ignore[dangerous-triggers]
    workflows: [stepwatch pull request, stepwatch label]
    types: [in_progress, completed]
permissions: {}

jobs:
  relay:
    name: relay
    # A first attempt from this repository reports for itself, and a command watches its own.
    if: >-
      github.event.issue.pull_request && startsWith(github.event.comment.body, '/stepwatch')
      || github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'skipped'
      && github.event.workflow_run.conclusion != 'action_required'
      && (github.event.action == 'completed'
        && (github.event.workflow_run.head_repository.full_name != github.repository
          || github.event.workflow_run.name == 'stepwatch label'
          || github.event.workflow_run.conclusion != 'success')
        || github.event.action == 'in_progress'
        && github.event.workflow_run.name != 'stepwatch label'
        && github.event.workflow_run.triggering_actor.login != 'github-actions[bot]'
        && (github.event.workflow_run.head_repository.full_name != github.repository
          || github.event.workflow_run.run_attempt > 1))
    runs-on: ubuntu-latest
    concurrency: {group: "stepwatch-relay-${{ github.event.workflow_run.id || github.run_id }}", cancel-in-progress: true}
    permissions: {actions: write, checks: write, contents: read, issues: write, pull-requests: write, statuses: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 1, persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        id: stepwatch
        with: {step: "${{ github.event.comment && 'command' || 'relay' }}", artifact: "stepwatch-earlier", token: "${{ github.token }}"}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        if: steps.stepwatch.outputs.result == 'rerun'
        with: {step: rerun, token: "${{ github.token }}"}
