<% from "steps.jinja" import checkout, plan %>
name: stepwatch find

on:
  workflow_dispatch:
    inputs:
      range:
        description: The commits to search, as GOOD..BAD
        required: true
      bench:
        description: The benchmark, by name or as a regular expression
        required: true
      runner:
        description: A runner's name from asv.conf.json. Empty means the first.
      tool:
        description: The bisection to use. asv looks for a rise, unless inverted.
        type: choice
        options: [stepwatch, asv, asv --invert]
        default: stepwatch

permissions: {}

jobs:
<< plan(action, "chosen-machine") >>

  find:
    name: find on ${{ matrix.runner }}
    needs: plan
    strategy:
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.labels }}
    permissions:
      contents: read
    steps:
<< checkout(action, 0) >>
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with:
          step: find
          runner: ${{ matrix.runner }}
