# yaml-language-server: $schema=../docs/kvouch.schema.json
#
# Check it:  kvouch config check examples/kvouch.yaml
# Try it:    kvouch backtest examples/slowdown.jsonl --config examples/kvouch.yaml

clusters:
  main:
    # A value may come from the environment, with a default after ":-".
    bootstrap_servers: ["${KAFKA_BROKER:-localhost:9092}"]
    timeout: 10s

# The first entry that matches a group and topic wins, so the narrow ones go first.
slas:
  # Someone is waiting for each of these.
  - topic: orders
    within: 3m

  # Each request says when it is due. One that does not is given a calendar month.
  - group: erasure-*
    topic: privacy.requests
    deadline_field: header:due-at
    within: 1 month
    time_zone: Europe/Berlin
    min_headroom: 3d # time to do it by hand
    stall_severity: ticket # a stall pages only once it threatens the deadline

  # A job that runs each night is not stalled during the day.
  - group: nightly-*
    within: 36h
    stall_after: 26h

  # Everything else.
  - within: 1h
