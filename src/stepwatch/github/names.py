"""The names by which the workflow files and the code find each other."""

PULL_REQUEST_WORKFLOW = "stepwatch-pull-request.yml"
HISTORY_WORKFLOW = "stepwatch-history.yml"
ACTION_FOLDER = ".github/actions/stepwatch"
CHECK = "stepwatch"
BOT = "github-actions[bot]"
