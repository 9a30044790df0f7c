# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
# A fork's token can change nothing, so this only wakes stepwatch-relay.yml.
name: stepwatch label
run-name: "[into ${{ github.base_ref }}] ${{ github.event.pull_request.title }}"
on:
  pull_request:
    types: [labeled, unlabeled, dequeued, closed]
permissions: {}
# Closing a pull request takes the group of its measuring run, which ends that run.
concurrency:
  group: stepwatch-${{ github.event.action == 'closed' && format('refs/pull/{0}/merge', github.event.number) || github.run_id }}
  cancel-in-progress: true

jobs:
  label:
    name: label
    if: >-
      github.event.label.name == 'accept-slowdown'
      || startsWith(github.event.label.name, 'stepwatch')
      || github.event.action == 'dequeued' && github.event.reason != 'MERGE'
    runs-on: ubuntu-latest
    steps: [run: "true"]
