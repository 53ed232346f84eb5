clusters:
  shop: { bootstrap_servers: ["BOOTSTRAP"], timeout: 3s }
listen: LISTEN
poll_interval: 1s
slas:
  - { group: stock-projector, within: 90s, stall_after: 30s }
  - { group: "*", within: 5m }
audits:
  - { topic: stock-movements }
topics:
  stock-movements: { event_id: "value:/id", event_type: "value:/type", business_key: "value:/sku" }
databases:
  billing: sqlite:billing.db
checks:
  invoices: { topic: invoices, group: billing, database: billing, table: invoices }
  stock_matches_ledger:
    key: [sku]
    expected: { file: ledger.csv }
    actual: { file: stock.csv }
    reveal: [sku, on_hand]
recovery:
  decision_topics: [{ topic: recovery.decisions }]
