---
# Alert rules for the railyard.prom of a nightly validation. See docs/reports.md.
groups:
  - name: railyard
    rules:
      - alert: RailyardResultsStale
        # A day, and six hours for a run that starts late or takes long.
        expr: time() - railyard_last_run_timestamp_seconds > 30 * 3600
        labels:
          severity: warning
        annotations:
          summary: The last whole validation ended {{ $value | humanizeDuration }} ago.
          description: All other Railyard alerts are equally stale. Check the scheduled job.

      - alert: RailyardResultsMissing
        expr: absent(railyard_last_run_timestamp_seconds)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Prometheus has no results from Railyard.
          description: Check that railyard.prom is in the directory of node_exporter's textfile collector.

      - alert: RailyardNodeUnfit
        expr: railyard_finding{severity="error", waived="false", scope=~"node|link"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} is unfit for jobs: {{ $labels.code }}."
          description: The evidence and the fix are in report.html.

      - alert: RailyardFabricFault
        # Such a finding may name every node, so it is one alert.
        expr: count without (host) (railyard_finding{severity="error", waived="false", scope!~"node|link"})
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.code }} concerns {{ $value }} nodes."
          description: The evidence and the fix are in report.html.

      - alert: RailyardCheckNotRun
        expr: railyard_check_status{status="not_run"}
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.check }} check could not run.
          description: The reason is under Coverage in report.html.

      - alert: RailyardNodesNotProved
        # Unfit nodes have their own alert.
        expr: >-
          count without (host) (
            time() - railyard_node_last_proved_timestamp_seconds > 14 * 86400
            and ignoring (status) railyard_node_status{status="untested"}
          )
        labels:
          severity: info
        annotations:
          summary: "Nodes of {{ $labels.fabric }} that were last validated over two weeks ago: {{ $value }}."
          description: They were busy or blocked in every run since then. Validate them when they are next idle.

      - alert: RailyardWaiverExpiring
        expr: min without (host) (railyard_waiver_expiry_timestamp_seconds) - time() < 3 * 86400
        labels:
          severity: info
        annotations:
          summary: A waiver of {{ $labels.code }} has less than three days left.
          description: Fix the fault or renew the waiver.
