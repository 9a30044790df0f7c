"""The GitHub Actions service. docs/github.md describes it from the outside."""
