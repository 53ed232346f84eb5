// What the page reads of the API's objects. `api/v1/openapi.json` has all of each.

export type Tone = "bad" | "unknown" | "warn" | "neutral" | "good";

export interface Session {
  needs_token: boolean;
  signed_in: boolean;
}

export interface Cluster {
  cluster: string;
  observed_at: string | null;
  age_seconds: number | null;
  stale: boolean;
  reachable: boolean | null;
  incomplete: boolean;
  warnings: string[];
  poll_interval_seconds: number | null;
  flags: string[];
  lag_flags: string[];
  store_file: string | null;
}

export interface Gap {
  what: string;
  detail: string;
  blocks_pass: boolean;
}

export interface Range {
  partition: number;
  from: number;
  to: number;
}

export interface Alert {
  cluster: string;
  group_id: string | null;
  topic: string | null;
  partition?: number;
  alert: string;
  severity: string;
  page: string;
  state: string;
  since: string;
  reason: string;
}

export interface GroupPartition {
  partition: number;
  committed: number | null;
  high_watermark: number | null;
  lag: number | null;
  upper_bound: boolean;
  status: string;
  at_risk: boolean | null;
  oldest_unread_age_seconds: number | null;
  last_progress_at: string | null;
  owner: { consumer_id: string; client_id: string | null; host: string | null } | null;
  reason: string | null;
}

export interface Lag {
  cluster: string;
  group_id: string;
  topic: string | null;
  observed_at: string;
  verdict: string;
  cause: string | null;
  status: string;
  reason: string;
  total_lag: number | null;
  partial: boolean;
  upper_bound: boolean;
  oldest_unread_age_seconds: number | null;
  throughput_msgs_s: number | null;
  produce_msgs_s: number | null;
  drain_eta_seconds: number | null;
  remaining_budget_seconds: number | null;
  group_state: string | null;
  members: number | null;
  alerts: Alert[];
  partitions: GroupPartition[];
  not_covered: Gap[];
}

export interface Point {
  at: string;
  width_seconds: number;
  verdict: string;
  total_lag: number | null;
}

export interface Replica {
  broker: number;
  in_sync: boolean;
  answers: boolean;
  log_end: number | null;
  behind: number | null;
  behind_seconds: number | null;
}

export interface Partition {
  cluster: string;
  topic: string;
  partition: number;
  verdict: string;
  status: string;
  reason: string | null;
  leader: number | null;
  isr: number[];
  min_isr: number | null;
  log_start: number | null;
  last_stable: number | null;
  high_watermark: number | null;
  log_end: number | null;
  unreplicated: number | null;
  in_open_transactions: number | null;
  visibility_delay_seconds: number | null;
  visibility_delay_at_least: boolean | null;
  lost_on_leader_failure: number | null;
  transaction: {
    state: string;
    producer_id: number;
    transactional_id: string | null;
    start_offset: number;
    age_seconds: number | null;
    abort_command: string | null;
  } | null;
  replicas: Replica[];
  not_covered: Gap[];
}

export interface Latency {
  p50_seconds: number;
  p99_seconds: number;
}

export interface Finding extends Range {
  kind: string;
  count: number;
  group_id?: string | null;
  client_id?: string | null;
  reason: string;
}

export type Counts = Record<string, number>;

export interface AuditedGroup {
  group_id: string;
  verdict: string;
  consumed: number | null;
  unread_offsets: number;
  latency: Latency | null;
  totals: Counts;
}

export interface Audit {
  cluster: string;
  topic: string;
  verdict: string;
  reason: string;
  problem: string | null;
  producers_verdict: string;
  audited_until: string | null;
  logged: number | null;
  produced: number | null;
  produce_latency: Latency | null;
  totals: Counts;
  groups: AuditedGroup[];
  findings: Finding[];
  notes: string[];
  not_covered: Gap[];
}

export interface Mirror {
  cluster: string;
  topic: string;
  source_cluster: string;
  source_topic: string;
  status: string;
  verdict: string;
  reason: string;
  delay_seconds: number | null;
  verified_records: number;
  totals: Counts;
  findings: Finding[];
  not_covered: Gap[];
}

export interface WatchedTable {
  cluster: string;
  check: string;
  topic: string;
  group_id: string | null;
  table: string | null;
  truth: string;
  verdict: string;
  reason: string;
  wrong: Counts;
  columns: Counts;
  problem: string | null;
  looked_up_at: string | null;
  full_pass_at: string | null;
  keys: number | null;
  not_covered: Gap[];
  history: { at: string; wrong: Counts }[];
}

export interface AuditWindow {
  start: string;
  end: string | null;
  group_id: string | null;
  verdict: string;
  logged: number;
  produced: number | null;
  consumed: number | null;
  latency: Latency | null;
  unknown: number;
  pending: number;
}

export interface WindowRecords {
  ranges: (Range & { count: number })[];
  findings: Finding[];
  contract: string | null;
  contract_reason: string;
}

export interface Figures {
  expected: number;
  outcomes: Counts;
  unaccounted: number;
  retrying: number;
}

export interface Run extends Figures {
  run_id: string;
  cluster: string;
  topic: string;
  group_id: string | null;
  owner: string;
  state: string;
  verdict: string | null;
  failing: boolean;
  started_at: string;
  deadline: string;
  eta_seconds: number | null;
  purged_at: string | null;
  unaccounted_ranges: Range[];
  unowned_ranges: Range[];
  conflicting_ranges: Range[];
  replay: { state: string; reason: string | null; republished: number; left: number } | null;
}

export interface Check {
  name: string;
  result: string;
  reason: string;
  mismatches: number | null;
  examples: {
    kind: string;
    key_hash: string;
    columns: string[];
    expected: Record<string, string | null> | null;
    actual: Record<string, string | null> | null;
  }[];
}

export interface Checklist {
  verdict: {
    verdict: string;
    checks: Check[];
    definition_of_done: { name: string; result: string; reason: string }[];
    not_covered: Gap[];
  };
  checks_ran_at: string | null;
  evidence_verdict: string | null;
  evidence_at: string | null;
}

export interface Decision {
  partition: number | null;
  offset: number | null;
  event_id: string | null;
  outcome: string;
  consumer_group: string | null;
  reason: string | null;
  owner: string | null;
  decided_at: string | null;
  received_at: string;
}

export interface Listing<T> {
  items: T[];
  next: string | null;
}

export interface Worst<T> {
  items: T[];
  totals: Record<string, number>;
  matching: Record<string, number>;
}

export interface Overview<T> {
  reports: Worst<T>;
  alerts: Worst<Alert>;
}

export interface TroubledTopic {
  worst: Partition;
  partitions: number;
  hidden: number;
}

/** What a view is drawn with, besides its own data. */
export interface Scene {
  query: URLSearchParams;
  clusters: Cluster[];
  /** On the server's clock, in milliseconds. */
  now: number;
  /** Of a card's content, in pixels. */
  width: number;
}

/** A view loads its data, and returns how to draw that, which is done anew each second. */
export type View = (query: URLSearchParams, now: number) => Promise<(scene: Scene) => Drawing>;

export interface Drawing {
  title: string;
  content: import("./dom.js").Child;
}
