package kvouch.audit;

import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.Headers;

/**
 * Carries values' CRCs from the deserializer to the interceptor. Both run on the thread that polls,
 * and a record is known by its {@link Headers} object, which need not be changed for that.
 */
final class SeenValues {
  /** Nothing clears the list where the interceptor is off. */
  static final int MOST = 100_000;

  private static final ThreadLocal<SeenValues> OF_THREAD = ThreadLocal.withInitial(SeenValues::new);

  private final List<Seen> seen = new ArrayList<>();
  private int next;

  static SeenValues ofThisThread() {
    return OF_THREAD.get();
  }

  void add(Headers headers, long crc) {
    int last = seen.size() - 1;
    if (last >= 0 && seen.get(last).get() == headers) {
      // That was the key: one instance may deserialize both.
      seen.remove(last);
    } else if (seen.size() == MOST) {
      clear();
    }
    seen.add(new Seen(headers, crc));
  }

  long crcOf(ConsumerRecord<?, ?> record) {
    if (record.serializedValueSize() < 0) {
      return Checksums.CRC_OF_NULL;
    }
    // A partition's records are in order, so only its first takes a search.
    for (int tried = 0; tried < seen.size(); tried++) {
      next = next < seen.size() ? next : 0;
      Seen candidate = seen.get(next++);
      if (candidate.get() == record.headers()) {
        return candidate.crc;
      }
    }
    // Or every record of this poll might search in vain.
    clear();
    return Checksums.UNSEEN;
  }

  void clear() {
    seen.clear();
    next = 0;
  }

  /** Weak, because headers keep a whole fetch's buffer alive. */
  private static final class Seen extends WeakReference<Headers> {
    final long crc;

    Seen(Headers headers, long crc) {
      super(headers);
      this.crc = crc;
    }
  }
}
