# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.
name: stepwatch machine
on:
  workflow_call:
    inputs:
      runner: {type: string, required: true}
      labels: {type: string, required: true}
      matrix: {type: string, required: true}
permissions: {}

# Every job checks out the branch's tip, since the event's commit may be hours old by then.
jobs:
  record:
    name: record
    runs-on: ${{ fromJSON(inputs.labels) }}
    concurrency: stepwatch-record-${{ inputs.runner }}
    permissions: {actions: read, contents: read, issues: read, pull-requests: read, statuses: read}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, ref: "${{ github.ref }}", persist-credentials: false}
      - if: ${{ runner.environment == 'github-hosted' }}
        uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: "~/.cache/pip"
          key: stepwatch-${{ inputs.runner }}-${{ hashFiles('**/*requirements*.txt', '**/requirements/*', '**/constraints*.txt', '**/environment*.y*ml', '**/pyproject.toml', '**/setup.py', '**/setup.cfg', '**/Pipfile*', '**/*.lock', '**/pylock*.toml', 'asv.conf.json', '.github/actions/stepwatch/action.yml') }}
          restore-keys: stepwatch-${{ inputs.runner }}-
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: record, runner: "${{ inputs.runner }}", matrix: "${{ inputs.matrix }}", artifact: "stepwatch-results-${{ inputs.runner }}", token: "${{ github.token }}"}

  # It stores what every machine has uploaded, so the newest of these can stand in for the others.
  publish:
    name: publish
    needs: record
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    concurrency: stepwatch-publish
    permissions: {actions: write, contents: write, issues: write, pull-requests: read, statuses: read, pages: read}
    outputs: {site: "${{ steps.publish.outputs.result }}"}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, ref: "${{ github.ref }}", persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: store, token: "${{ github.token }}"}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        id: publish
        with: {step: publish, artifact: "stepwatch-site-${{ inputs.runner }}", token: "${{ github.token }}"}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        if: ${{ !cancelled() }}
        with: {step: issues, token: "${{ github.token }}"}

  # The environment can reject a job before its first step, so this one does nothing else.
  deploy:
    name: deploy
    needs: publish
    if: ${{ !cancelled() && needs.publish.outputs.site == 'deploy' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    concurrency: stepwatch-deploy
    environment: github-pages
    permissions: {actions: read, contents: read, id-token: write, pages: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, ref: "${{ github.ref }}", persist-credentials: false}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: site, token: "${{ github.token }}"}
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with: {name: "stepwatch-pages-${{ inputs.runner }}-${{ github.run_attempt }}", path: "${{ runner.temp }}/stepwatch-site"}
      - uses: ./.github/actions/stepwatch # zizmor: ignore[self-repository]
        with: {step: deploy, runner: "${{ inputs.runner }}", token: "${{ github.token }}"}
