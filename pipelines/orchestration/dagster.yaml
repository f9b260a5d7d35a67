# Dagster's settings for this home. tradetrial writes this file once; it is then yours to edit.
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  managed_python_loggers: [pipelines, warehouse]
  python_log_level: INFO
compute_logs:  # Dagster exports this class under no public module
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
concurrency:
  runs:
    max_concurrent_runs: 2
retention:
  sensor:
    purge_after_days: 1
