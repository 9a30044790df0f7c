"""What there is to measure: the benchmarks that each side offers."""
