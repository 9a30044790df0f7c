"""The `Script` workload. Its other half, which runs in the script's process, is `script_host`."""
