# Prometheus alerting rules for kvouch. Test them with: promtool test rules alerts.test.yml
groups:
  # kvouch confirms, damps and resolves its own alerts, so this only passes them on. Leave this group out if kvouch
  # sends to Alertmanager itself.
  - name: kvouch-findings
    rules:
      - alert: KafkaPipeline
        # While kvouch is away, an alert that was firing goes on firing: nobody has seen it end.
        expr: |
          max without (instance, state) (kvouch_alert{state="firing"})
          or (
            max without (alertname, alertstate) (ALERTS{alertname="KafkaPipeline", alertstate="firing"})
            unless on (cluster) kvouch_sweeps_total
          )
        annotations:
          summary: "{{ $labels.kind }} in {{ $labels.cluster }}: group {{ $labels.group }}, topic {{ $labels.topic }}"

  # Silence from kvouch means "all is well" only while kvouch itself is.
  - name: kvouch-health
    rules:
      - alert: KvouchDown
        expr: absent(kvouch_build_info) or up{job="kvouch"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: kvouch is not being scraped, so nothing watches the pipelines

      - alert: KvouchBlind
        expr: kvouch_cluster_up == 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "kvouch has no fresh sweep of {{ $labels.cluster }}"

      - alert: KvouchCannotNotify
        expr: kvouch_store_up == 0 or kvouch_outbox_wait_seconds > 120
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "{{ if $labels.receiver }}kvouch's notifications are held up by {{ $labels.receiver }}{{ else }}kvouch can't store its results{{ end }}"

      - alert: KvouchNotificationLost
        expr: increase(kvouch_notifications_rejected_total[1h]) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.receiver }} rejected a notification for good"

      - alert: KvouchIncomplete
        expr: kvouch_sweep_incomplete == 1 or kvouch_series_limit_reached == 1
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "kvouch does not show all of {{ $labels.cluster }}"

      - alert: KvouchMirrorUnchecked
        expr: kvouch_mirror_up == 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "kvouch can't vouch for the copy {{ $labels.topic }} in {{ $labels.cluster }}"

      - alert: KvouchTableUnchecked
        expr: kvouch_table_up == 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "kvouch can't vouch for the table of check {{ $labels.check }}"

      - alert: KvouchNoVerdict
        expr: kvouch_group_unknown == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "kvouch can't vouch for group {{ $labels.group }} on topic {{ $labels.topic }}"
