# A fork's token cannot change a check, so this only wakes stepwatch-relay.yml.
name: stepwatch label

on:
  pull_request:
    types: [labeled, unlabeled]

permissions: {}

jobs:
  label:
    name: label
    if: << ("github.event.label.name == '" ~ service.accept_label | replace("'", "''") ~ "'") | quoted >>
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: "true"
