# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
# On its own, since GitHub disables a scheduled workflow, with all its triggers, after 60 idle days.
name: stepwatch nightly
on:
  schedule: [cron: "23 2 * * *"]
permissions: {}

jobs:
  nightly:
    name: nightly
    runs-on: ubuntu-latest
    permissions: {actions: write}
    steps:
      - env: {TOKEN: "${{ github.token }}", BODY: "{\"ref\": \"main\", \"inputs\": {\"nightly\": \"true\"}}"}
        run: >-
          curl --fail-with-body --silent --show-error --retry 3 --header "Authorization: Bearer $TOKEN" --data "$BODY"
          "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/workflows/stepwatch-history.yml/dispatches"
