package kvouch.audit;

/** The part of a receipt's envelope that is fixed when a session begins. */
final class Identity {
  static final int PRODUCER = 1;
  static final int CONSUMER = 2;

  byte[] session;
  int role;
  String clientId;
  String groupId = "";
  long startedAt;
  int intervalMs;
  int windowMs;
  boolean readCommitted;
  boolean startsAtLatest;
  boolean idempotent;
  boolean transactional;
}
