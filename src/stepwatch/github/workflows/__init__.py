"""The workflow files that `stepwatch init` writes."""
