# Alerts about recovery runs, from their metrics. kvouch raises the same itself, and alerts.yml passes those on: use this file
# in their place if you want other thresholds. Test it with: promtool test rules recovery-alerts.test.yml
groups:
  - name: kafka-recovery
    rules:
      - alert: KafkaRecoveryOverdue
        expr: |
          kafka_recovery_records_unaccounted > 0
          and on (cluster, topic, event_type, run_type) kafka_recovery_deadline_reached == 1
        for: 15m
        labels: { severity: page }
        annotations:
          summary: "A recovery on {{ $labels.topic }} has records unaccounted for past its deadline"

      - alert: KafkaRecoveryMismatch
        expr: kafka_recovery_reconciliation_mismatches > 0
        labels: { severity: page }
        annotations:
          summary: "A recovery on {{ $labels.topic }} has failed the check {{ $labels.check }}"

      - alert: KafkaRecoveryStalled
        expr: |
          time() - kafka_recovery_last_progress_timestamp_seconds > 1800
          and on (cluster, topic, event_type, run_type) kafka_recovery_run_active == 1
        labels: { severity: ticket }
        annotations:
          summary: "A recovery on {{ $labels.topic }} has made no progress for 30 minutes"
