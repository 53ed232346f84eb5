package kvouch.audit;

import java.util.Arrays;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Records of one partition and window, in rising order of offset. */
final class Entry {
  /** Kafka's own value, and also the window of such records. */
  static final long NO_TIMESTAMP = -1;

  /** The most that an entry without runs, and then each run, add to a receipt. */
  static final int BYTES = 90;

  private static final int RUN_BYTES = 40;

  private static final int LONGS_A_RUN = 4;
  private static final long LATENCY_SLACK_MS = 100;

  final long windowStart;
  private final long windowLast;

  /** Null where records have no latency. */
  private final Histogram latencies;

  private long count;
  private long greatestTimestamp = NO_TIMESTAMP;
  private long places;
  private long positions;
  private long content;
  private long latencySum;
  private boolean sawEveryValue = true;

  /** The start, end, least and greatest latency of each run but the last, which is in fields. */
  private long[] runs = new long[0];

  private int runsSize;
  private long runStart;
  private long runEnd;
  private long runLeast;
  private long runGreatest;
  private long lastLatency;

  Entry(long windowStart, int windowMs) {
    boolean stamped = windowStart != NO_TIMESTAMP;
    this.windowStart = windowStart;
    windowLast = windowStart + (stamped ? Math.min(windowMs - 1, Long.MAX_VALUE - windowStart) : 0);
    latencies = stamped ? new Histogram() : null;
  }

  boolean accepts(long offset, long timestamp) {
    return offset >= runEnd && timestamp >= windowStart && timestamp <= windowLast;
  }

  /** Returns the most bytes that this has added to the receipt. */
  int add(long offset, long timestamp, int keySize, int valueSize, long crc, long receivedAt) {
    long latency = latencies == null ? 0 : receivedAt - timestamp;
    int grown = 0;
    if (offset != runEnd || latency != lastLatency || count == 0) {
      grown = addToRuns(offset, latency) + (latencies == null ? 0 : latencies.add(latency));
      lastLatency = latency;
    } else if (latencies != null) {
      latencies.repeat(1);
    }
    runEnd = offset + 1;
    count++;
    latencySum += latency;
    greatestTimestamp = Math.max(greatestTimestamp, timestamp);

    long place = Checksums.place(offset, keySize, valueSize);
    places += place;
    positions += Checksums.position(place, timestamp);
    if (crc == Checksums.UNSEEN) {
      sawEveryValue = false;
    } else {
      content += Checksums.content(place, crc);
    }
    return grown;
  }

  /**
   * Adds, without their content, the records from {@code from} on that follow the one just added in
   * its poll and share its timestamp, and returns how many. A busy consumer spends its time here.
   */
  int addAlike(List<? extends ConsumerRecord<?, ?>> records, int from, long timestamp) {
    long placesOfAll = 0;
    long positionsOfAll = 0;
    long offset = runEnd;
    for (int i = from, size = records.size(); i < size; i++, offset++) {
      ConsumerRecord<?, ?> record = records.get(i);
      if (record.offset() != offset || record.timestamp() != timestamp) {
        break;
      }
      long place =
          Checksums.place(offset, record.serializedKeySize(), record.serializedValueSize());
      placesOfAll += place;
      positionsOfAll += Checksums.position(place, timestamp);
    }
    int added = (int) (offset - runEnd);
    runEnd = offset;
    count += added;
    latencySum += added * lastLatency;
    places += placesOfAll;
    positions += positionsOfAll;
    if (latencies != null) {
      latencies.repeat(added);
    }
    return added;
  }

  private int addToRuns(long offset, long latency) {
    if (count > 0) {
      long least = Math.min(runLeast, latency);
      long greatest = Math.max(runGreatest, latency);
      if (offset == runEnd && greatest <= 2 * Math.max(least, 0) + LATENCY_SLACK_MS) {
        runLeast = least;
        runGreatest = greatest;
        return 0;
      }
      if (runsSize == runs.length) {
        runs = Arrays.copyOf(runs, Math.max(LONGS_A_RUN, 2 * runsSize));
      }
      storeLastRun(runs);
      runsSize += LONGS_A_RUN;
    }
    runStart = offset;
    runLeast = latency;
    runGreatest = latency;
    return RUN_BYTES;
  }

  private void storeLastRun(long[] into) {
    into[runsSize] = runStart;
    into[runsSize + 1] = runEnd;
    into[runsSize + 2] = runLeast;
    into[runsSize + 3] = runGreatest;
  }

  Protobuf encode(int partition) {
    long[] all = Arrays.copyOf(runs, runsSize + LONGS_A_RUN);
    storeLastRun(all);
    Protobuf offsets = new Protobuf();
    Protobuf runLatencies = new Protobuf();
    long previousEnd = 0;
    for (int i = 0; i < all.length; i += LONGS_A_RUN) {
      offsets.varint(all[i] - previousEnd);
      offsets.varint(all[i + 1] - all[i]);
      previousEnd = all[i + 1];
      runLatencies.signedVarint(all[i + 2]);
      runLatencies.signedVarint(all[i + 3] - all[i + 2]);
    }

    Protobuf entry = new Protobuf();
    entry.uint(1, partition);
    entry.sint(2, windowStart);
    entry.uint(3, greatestTimestamp - windowStart);
    entry.uint(4, count);
    entry.packed(5, offsets);
    entry.fixed64(6, places);
    entry.fixed64(7, positions);
    if (sawEveryValue) {
      entry.optionalFixed64(8, content);
    }
    if (latencies != null) {
      entry.packed(9, runLatencies);
      entry.packed(10, latencies.encode());
      entry.sint(11, latencySum);
    }
    return entry;
  }
}
