"""The workloads behind `stepwatch bench` and this repository's own suites.

Their settings are part of the stopwatch and live here. The models that they measure are in
`stepwatch_reference`, which is imported only on building and comes from the commit under test.
"""
