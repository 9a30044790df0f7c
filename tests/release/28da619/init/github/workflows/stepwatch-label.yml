# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.
# A fork's token cannot change a check, so this only wakes stepwatch-relay.yml.
name: stepwatch label

on:
  pull_request:
    types: [labeled, unlabeled]

permissions: {}

jobs:
  label:
    name: label
    if: "github.event.label.name == 'accept-slowdown'"
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: "true"
