package kvouch.audit;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** What a client has seen in the span of one receipt. Not thread-safe. */
final class Ledger {
  /** Counted as if every number took its longest form, so a receipt is mostly far smaller. */
  static final int FULL_BYTES = 512 * 1024;

  private static final int TOPIC_BYTES = 40;
  private static final int COMMIT_BYTES = 20;

  private final int windowMs;
  private final Map<String, Topic> topics = new HashMap<>();
  private int bytes;

  // Records come in batches, so the next one mostly joins the same entry.
  private String currentTopic;
  private int currentPartition;
  private PartitionEntries currentEntries;
  private Entry current;

  Ledger(int windowMs) {
    this.windowMs = windowMs;
  }

  boolean isFull() {
    return bytes >= FULL_BYTES;
  }

  /** Chooses the partition for {@link #add}. */
  void select(String topic, int partition) {
    if (partition != currentPartition || !topic.equals(currentTopic)) {
      currentEntries =
          topic(topic).partitions.computeIfAbsent(partition, absent -> new PartitionEntries());
      currentTopic = topic;
      currentPartition = partition;
      current = null;
    }
  }

  void add(long offset, long timestamp, int keySize, int valueSize, long crc, long receivedAt) {
    long stamp = Math.max(timestamp, Entry.NO_TIMESTAMP);
    if (current == null || !current.accepts(offset, stamp)) {
      current = entryFor(offset, stamp);
    }
    bytes += current.add(offset, stamp, keySize, valueSize, crc, receivedAt);
  }

  /** Adds the record at {@code from} and any after it that take no room, and returns how many. */
  int addSome(
      List<? extends ConsumerRecord<?, ?>> records, int from, SeenValues values, long receivedAt) {
    ConsumerRecord<?, ?> record = records.get(from);
    long stamp = Math.max(record.timestamp(), Entry.NO_TIMESTAMP);
    long crc = values == null ? Checksums.UNSEEN : values.crcOf(record);
    add(
        record.offset(),
        stamp,
        record.serializedKeySize(),
        record.serializedValueSize(),
        crc,
        receivedAt);
    return 1 + (values == null ? current.addAlike(records, from + 1, stamp) : 0);
  }

  void commit(String topic, int partition, long offset) {
    if (topic(topic).commits.put(partition, offset) == null) {
      bytes += COMMIT_BYTES;
    }
  }

  void inDoubt(String topic) {
    topic(topic).inDoubt++;
  }

  void withoutOffset(String topic) {
    topic(topic).withoutOffset++;
  }

  void writeTo(Protobuf receipt) {
    new TreeMap<>(topics).forEach((name, topic) -> receipt.message(20, topic.encode(name)));
  }

  private Entry entryFor(long offset, long timestamp) {
    long windowStart =
        timestamp == Entry.NO_TIMESTAMP ? timestamp : timestamp - timestamp % windowMs;
    Entry entry = currentEntries.newestOf(windowStart);
    if (entry == null || !entry.accepts(offset, timestamp)) {
      entry = new Entry(windowStart, windowMs);
      currentEntries.begin(entry);
      bytes += Entry.BYTES;
    }
    return entry;
  }

  private Topic topic(String name) {
    Topic topic = topics.get(name);
    if (topic == null) {
      topic = new Topic();
      topics.put(name, topic);
      // A send also fails for a name that is not ASCII.
      bytes += TOPIC_BYTES + 3 * name.length();
    }
    return topic;
  }

  private static final class Topic {
    final Map<Integer, PartitionEntries> partitions = new TreeMap<>();
    final Map<Integer, Long> commits = new TreeMap<>();
    long inDoubt;
    long withoutOffset;

    Protobuf encode(String name) {
      Protobuf topic = new Protobuf();
      topic.string(1, name);
      partitions.forEach(
          (partition, entries) ->
              entries.all.forEach(entry -> topic.message(2, entry.encode(partition))));
      commits.forEach(
          (partition, offset) -> {
            Protobuf commit = new Protobuf();
            commit.uint(1, partition);
            commit.uint(2, offset);
            topic.message(3, commit);
          });
      topic.uint(4, inDoubt);
      topic.uint(5, withoutOffset);
      return topic;
    }
  }
}
