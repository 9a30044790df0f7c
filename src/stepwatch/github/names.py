"""The names by which the workflow files and the code find each other."""

PULL_REQUEST_WORKFLOW = "stepwatch-pull-request.yml"
HISTORY_WORKFLOW = "stepwatch-history.yml"
MACHINE_WORKFLOW = "stepwatch-machine.yml"
ACTION_FOLDER = ".github/actions/stepwatch"
# Raise it when the steps can no longer run under the workflows that `init` wrote before.
WORKFLOWS_VERSION = "2"
CHECK = "stepwatch"  # the check run and the commit status
BOT = "github-actions[bot]"
ACCEPTED_BY_COMMAND = "stepwatch-accepted"  # the label by which the history finds such a merge

MEASURING_JOB = "measure "
PART_ARTIFACT = "stepwatch-part-"
EARLIER_ARTIFACT = "stepwatch-earlier"
RESULTS_ARTIFACT = "stepwatch-results-"
