"""The workloads behind `stepwatch bench` and this repository's own suites.

Their settings live here, so both commits get the same ones. The models that they measure are in
`stepwatch_reference`, which is imported only on building and comes from the commit under test.
"""
