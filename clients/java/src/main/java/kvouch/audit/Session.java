package kvouch.audit;

import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;

/** Cuts what one client sees into numbered receipts. Its lock is never held for encoding or I/O. */
final class Session {
  /** Receipts that may wait for the reporter. With {@link Ledger#FULL_BYTES}, it bounds memory. */
  static final int MOST_WAITING = 16;

  private static final int LONGEST_TOPIC_NAME = 249;
  private static final int MOST_A_READING = 16;

  final Identity identity;
  private final String receiptsTopic;
  private final LongSupplier clockMs;
  private final Queue<Receipt> waiting = new ArrayDeque<>();

  private Ledger ledger;
  private long sequence;
  private long coveredUntil;
  private long unrecorded;
  private long dueAtNanos;
  private boolean closed;
  private long ackedOffset = Long.MIN_VALUE;
  private long ackedTimestamp;
  private long ackedAt;

  Session(Identity identity, String receiptsTopic, LongSupplier clockMs) {
    this.identity = identity;
    this.receiptsTopic = receiptsTopic;
    this.clockMs = clockMs;
    ledger = newLedger();
    coveredUntil = identity.startedAt;
    cut(Receipt.HELLO, identity.startedAt);
  }

  synchronized void acknowledged(RecordMetadata sent, boolean failed, long crc) {
    String topic = sent.topic();
    // A send to such a name fails, and the name could outgrow a receipt.
    if (topic.equals(receiptsTopic) || topic.length() > LONGEST_TOPIC_NAME) {
      return;
    }
    if (!makeRoom()) {
      unrecorded++;
    } else if (failed) {
      ledger.inDoubt(topic);
    } else if (sent.offset() < 0) {
      ledger.withoutOffset(topic);
    } else {
      ledger.select(topic, sent.partition());
      ledger.add(
          sent.offset(),
          sent.timestamp(),
          sent.serializedKeySize(),
          sent.serializedValueSize(),
          crc,
          timeOf(sent));
    }
  }

  /** A batch is acknowledged at once, so its records that share a timestamp share a reading. */
  private long timeOf(RecordMetadata sent) {
    if (sent.offset() != ++ackedOffset
        || sent.timestamp() != ackedTimestamp
        || sent.offset() % MOST_A_READING == 0) {
      ackedOffset = sent.offset();
      ackedTimestamp = sent.timestamp();
      ackedAt = clockMs.getAsLong();
    }
    return ackedAt;
  }

  /** {@code values} is null where the deserializer is not the wrapper. */
  synchronized void received(
      TopicPartition partition,
      List<? extends ConsumerRecord<?, ?>> records,
      SeenValues values,
      long receivedAt) {
    if (partition.topic().equals(receiptsTopic)) {
      return;
    }
    int entered = 0;
    while (entered < records.size() && makeRoom()) {
      ledger.select(partition.topic(), partition.partition());
      entered += ledger.addSome(records, entered, values, receivedAt);
    }
    unrecorded += records.size() - entered;
  }

  synchronized void committed(TopicPartition partition, long offset) {
    if (!partition.topic().equals(receiptsTopic) && offset >= 0 && makeRoom()) {
      ledger.commit(partition.topic(), partition.partition(), offset);
    }
  }

  /** Owns up to records that could not be entered, so that nobody is accused of skipping them. */
  synchronized void missed(int records) {
    unrecorded += records;
  }

  synchronized void close() {
    if (!closed) {
      closed = true;
      cut(Receipt.GOODBYE, clockMs.getAsLong());
    }
  }

  /** Waits until a receipt is ready or a report is due. The goodbye is the last. */
  synchronized Receipt next() throws InterruptedException {
    while (waiting.isEmpty()) {
      long leftNanos = dueAtNanos - System.nanoTime();
      if (leftNanos > 0) {
        TimeUnit.NANOSECONDS.timedWait(this, leftNanos);
      } else {
        cut(Receipt.REPORT, clockMs.getAsLong());
      }
    }
    return waiting.remove();
  }

  private boolean makeRoom() {
    if (!ledger.isFull()) {
      return true;
    }
    if (closed || waiting.size() >= MOST_WAITING) {
      return false;
    }
    cut(Receipt.REPORT, clockMs.getAsLong());
    return true;
  }

  private synchronized void cut(int kind, long nowMs) {
    long until = Math.max(coveredUntil, nowMs);
    waiting.add(new Receipt(kind, sequence++, coveredUntil, until, unrecorded, ledger));
    ledger = newLedger();
    coveredUntil = until;
    unrecorded = 0;
    dueAtNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(identity.intervalMs);
    notifyAll();
  }

  private Ledger newLedger() {
    return new Ledger(identity.windowMs);
  }
}
