rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an alert is passed on once it fires, outlasts an outage of kvouch, and then resolves
    interval: 1m
    input_series:
      - series: kvouch_alert{instance="a", cluster="main", group="billing", topic="orders", kind="backlog_at_risk", severity="page", state="pending"}
        values: 1 stale
      - series: kvouch_alert{instance="a", cluster="main", group="billing", topic="orders", kind="backlog_at_risk", severity="page", state="firing"}
        values: _ 1 1 stale _x9 1 stale
      - { series: 'kvouch_sweeps_total{cluster="main"}', values: 1 2 3 stale _x9 1 2 3 4 }
    alert_rule_test:
      - { eval_time: 0m, alertname: KafkaPipeline }
      - eval_time: 11m
        alertname: KafkaPipeline
        exp_alerts:
          - exp_labels: { cluster: main, group: billing, topic: orders, kind: backlog_at_risk, severity: page }
            exp_annotations: { summary: "backlog_at_risk in main: group billing, topic orders" }
      - { eval_time: 15m, alertname: KafkaPipeline }

  - name: a monitor that is gone pages
    interval: 1m
    input_series:
      - { series: 'kvouch_build_info{version="1"}', values: 1 1 1 stale }
    alert_rule_test:
      - { eval_time: 2m, alertname: KvouchDown }
      - eval_time: 5m
        alertname: KvouchDown
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "kvouch is not being scraped, so nothing watches the pipelines" }

  - name: each fault of the monitor is told once it has lasted
    interval: 1m
    input_series:
      - { series: 'kvouch_cluster_up{cluster="main"}', values: 0x70 }
      - { series: 'kvouch_cluster_up{cluster="well"}', values: 1x70 }
      - { series: 'kvouch_store_up{cluster="main"}', values: 0x70 }
      - { series: 'kvouch_outbox_wait_seconds{receiver="slack"}', values: 0+60x70 }
      - { series: 'kvouch_notifications_rejected_total{receiver="slack"}', values: 0x9 1x60 }
      - { series: 'kvouch_sweep_incomplete{cluster="main"}', values: 1x70 }
      - { series: 'kvouch_group_unknown{group="billing", topic="orders"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 2m, alertname: KvouchCannotNotify }
      - { eval_time: 5m, alertname: KvouchBlind }
      - { eval_time: 5m, alertname: KvouchNotificationLost }
      - { eval_time: 20m, alertname: KvouchIncomplete }
      - { eval_time: 50m, alertname: KvouchNoVerdict }
      - eval_time: 10m
        alertname: KvouchCannotNotify
        exp_alerts:
          - exp_labels: { severity: page, cluster: main }
            exp_annotations: { summary: "kvouch can't store its results" }
          - exp_labels: { severity: page, receiver: slack }
            exp_annotations: { summary: "kvouch's notifications are held up by slack" }
      - eval_time: 11m
        alertname: KvouchBlind
        exp_alerts:
          - exp_labels: { severity: page, cluster: main }
            exp_annotations: { summary: kvouch has no fresh sweep of main }
      - eval_time: 11m
        alertname: KvouchNotificationLost
        exp_alerts:
          - exp_labels: { severity: page, receiver: slack }
            exp_annotations: { summary: slack rejected a notification for good }
      - eval_time: 31m
        alertname: KvouchIncomplete
        exp_alerts:
          - exp_labels: { severity: ticket, cluster: main }
            exp_annotations: { summary: kvouch does not show all of main }
      - eval_time: 61m
        alertname: KvouchNoVerdict
        exp_alerts:
          - exp_labels: { severity: ticket, group: billing, topic: orders }
            exp_annotations: { summary: "kvouch can't vouch for group billing on topic orders" }

  - name: a table that has no verdict for an hour gets a ticket
    interval: 1m
    input_series:
      - { series: 'kvouch_table_up{check="invoices"}', values: 0x70 }
      - { series: 'kvouch_table_up{check="stock"}', values: 0x30 1x40 }
    alert_rule_test:
      - { eval_time: 59m, alertname: KvouchTableUnchecked }
      - eval_time: 61m
        alertname: KvouchTableUnchecked
        exp_alerts:
          - exp_labels: { check: invoices, severity: ticket }
            exp_annotations: { summary: "kvouch can't vouch for the table of check invoices" }

  - name: a mirror that is not compared for an hour gets a ticket
    interval: 1m
    input_series:
      - { series: 'kvouch_mirror_up{cluster="standby", topic="main.orders"}', values: 0x70 }
      - { series: 'kvouch_mirror_up{cluster="standby", topic="main.stock"}', values: 0x30 1x40 }
    alert_rule_test:
      - { eval_time: 59m, alertname: KvouchMirrorUnchecked }
      - eval_time: 61m
        alertname: KvouchMirrorUnchecked
        exp_alerts:
          - exp_labels: { cluster: standby, topic: main.orders, severity: ticket }
            exp_annotations: { summary: "kvouch can't vouch for the copy main.orders in standby" }
