"""The GitHub Actions service. docs/reference/github.md describes it from the outside."""
