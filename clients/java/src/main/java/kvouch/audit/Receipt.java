package kvouch.audit;

/** A span that has ended. It is encoded later, so that the application need not wait for that. */
final class Receipt {
  static final int HELLO = 1;
  static final int REPORT = 2;
  static final int GOODBYE = 3;

  private static final int VERSION = 1;

  final int kind;
  private final long sequence;
  private final long coversFrom;
  private final long coversUntil;
  private final long unrecorded;
  private final Ledger ledger;

  Receipt(
      int kind, long sequence, long coversFrom, long coversUntil, long unrecorded, Ledger ledger) {
    this.kind = kind;
    this.sequence = sequence;
    this.coversFrom = coversFrom;
    this.coversUntil = coversUntil;
    this.unrecorded = unrecorded;
    this.ledger = ledger;
  }

  byte[] encode(Identity identity, String clusterId, long droppedReceipts) {
    Protobuf receipt = new Protobuf();
    receipt.uint(1, VERSION);
    receipt.bytes(2, identity.session);
    receipt.uint(3, sequence);
    receipt.uint(4, kind);
    receipt.uint(5, identity.role);
    receipt.string(6, identity.clientId);
    receipt.string(7, identity.groupId);
    receipt.string(8, clusterId);
    receipt.uint(9, identity.startedAt);
    receipt.uint(10, coversFrom);
    receipt.uint(11, coversUntil);
    receipt.uint(12, identity.intervalMs);
    receipt.uint(13, identity.windowMs);
    receipt.uint(14, droppedReceipts);
    receipt.uint(15, unrecorded);
    receipt.bool(16, identity.readCommitted);
    receipt.bool(17, identity.startsAtLatest);
    receipt.bool(18, identity.idempotent);
    receipt.bool(19, identity.transactional);
    ledger.writeTo(receipt);
    return receipt.toBytes();
  }
}
