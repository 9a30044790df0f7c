<% from "steps.jinja" import plan %>
<% from "permissions.jinja" import to_publish, to_record %>
name: stepwatch history

on:
  push:
    branches: [<< branch | quoted >>]
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions: {}

jobs:
<< plan(action, "machines") >>

  # A workflow for each machine, so that an offline one holds back no other's results.
  machine:
    name: ${{ matrix.runner }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    permissions:
<< to_record(with_issues=not service.issues) >>
<< to_publish(service) >>    uses: ./.github/workflows/stepwatch-machine.yml # zizmor: ignore[self-repository]
    with:
      runner: ${{ matrix.runner }}
      labels: ${{ toJSON(matrix.labels) }}
