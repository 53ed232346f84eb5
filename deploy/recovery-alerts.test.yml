rule_files: [recovery-alerts.yml]
tests:
  - name: only records that are left 15 minutes past their deadline page
    interval: 1m
    input_series:
      - { series: 'kafka_recovery_records_unaccounted{topic="late"}', values: 5x60 }
      - { series: 'kafka_recovery_deadline_reached{topic="late"}', values: 0x9 1x50 }
      - { series: 'kafka_recovery_records_unaccounted{topic="in-time"}', values: 900x60 }
      - { series: 'kafka_recovery_deadline_reached{topic="in-time"}', values: 0x60 }
    alert_rule_test:
      - { eval_time: 24m, alertname: KafkaRecoveryOverdue }
      - eval_time: 25m
        alertname: KafkaRecoveryOverdue
        exp_alerts:
          - exp_labels: { severity: page, topic: late }
            exp_annotations: { summary: A recovery on late has records unaccounted for past its deadline }

  - name: a failed check pages, and one that has passed does not
    interval: 1m
    input_series:
      - { series: 'kafka_recovery_reconciliation_mismatches{topic="stock", check="levels"}', values: 0 0 3 0 }
    alert_rule_test:
      - eval_time: 2m
        alertname: KafkaRecoveryMismatch
        exp_alerts:
          - exp_labels: { severity: page, topic: stock, check: levels }
            exp_annotations: { summary: A recovery on stock has failed the check levels }
      - { eval_time: 3m, alertname: KafkaRecoveryMismatch }

  - name: only an active run that stands still gets a ticket
    interval: 1m
    input_series:
      - { series: 'kafka_recovery_last_progress_timestamp_seconds{topic="stuck"}', values: 0x40 }
      - { series: 'kafka_recovery_run_active{topic="stuck"}', values: 1x40 }
      - { series: 'kafka_recovery_last_progress_timestamp_seconds{topic="moving"}', values: 0+60x40 }
      - { series: 'kafka_recovery_run_active{topic="moving"}', values: 1x40 }
      - { series: 'kafka_recovery_last_progress_timestamp_seconds{topic="done"}', values: 0x40 }
      - { series: 'kafka_recovery_run_active{topic="done"}', values: 0x40 }
    alert_rule_test:
      - { eval_time: 30m, alertname: KafkaRecoveryStalled }
      - eval_time: 31m
        alertname: KafkaRecoveryStalled
        exp_alerts:
          - exp_labels: { severity: ticket, topic: stuck }
            exp_annotations: { summary: A recovery on stuck has made no progress for 30 minutes }
