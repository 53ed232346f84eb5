package kvouch.audit;

import java.util.Arrays;

/** Counts of latencies, in buckets an eighth of a power of two wide. Empty ones take no room. */
final class Histogram {
  /** The most that one bucket adds to a receipt. */
  static final int BUCKET_BYTES = 12;

  private int[] buckets = new int[2];
  private long[] counts = new long[2];
  private int size;
  private int current;

  static int bucket(long latencyMs) {
    if (latencyMs < 0) {
      return -1 - bucket(-latencyMs);
    }
    int shift = Math.max(0, 60 - Long.numberOfLeadingZeros(latencyMs));
    return 8 * shift + (int) (latencyMs >> shift);
  }

  /** Returns the most bytes that this has added to the receipt. */
  int add(long latencyMs) {
    int bucket = bucket(latencyMs);
    int grown = size > 0 && buckets[current] == bucket ? 0 : moveTo(bucket);
    counts[current]++;
    return grown;
  }

  /** Counts the last latency again. */
  void repeat(int times) {
    counts[current] += times;
  }

  Protobuf encode() {
    Protobuf pairs = new Protobuf();
    for (int i = 0; i < size; i++) {
      pairs.signedVarint(buckets[i] - (i == 0 ? 0 : buckets[i - 1]));
      pairs.signedVarint(counts[i]);
    }
    return pairs;
  }

  private int moveTo(int bucket) {
    int found = Arrays.binarySearch(buckets, 0, size, bucket);
    if (found >= 0) {
      current = found;
      return 0;
    }
    current = -1 - found;
    if (size == buckets.length) {
      buckets = Arrays.copyOf(buckets, 2 * size);
      counts = Arrays.copyOf(counts, 2 * size);
    }
    System.arraycopy(buckets, current, buckets, current + 1, size - current);
    System.arraycopy(counts, current, counts, current + 1, size - current);
    buckets[current] = bucket;
    counts[current] = 0;
    size++;
    return BUCKET_BYTES;
  }
}
