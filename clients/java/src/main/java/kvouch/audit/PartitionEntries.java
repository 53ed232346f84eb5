package kvouch.audit;

import java.util.ArrayList;
import java.util.List;

/** A partition's entries in the order that they began, and the newest of each window. */
final class PartitionEntries {
  final List<Entry> all = new ArrayList<>(2);

  /** Open addressing, since a map would box a key for each record where windows interleave. */
  private Entry[] newest = new Entry[4];

  Entry newestOf(long windowStart) {
    return newest[slot(windowStart)];
  }

  void begin(Entry entry) {
    all.add(entry);
    if (2 * all.size() > newest.length) {
      newest = new Entry[2 * newest.length];
      all.forEach(this::index);
    } else {
      index(entry);
    }
  }

  private void index(Entry entry) {
    newest[slot(entry.windowStart)] = entry;
  }

  private int slot(long windowStart) {
    int mask = newest.length - 1;
    int slot = (int) (windowStart * 0x9e3779b97f4a7c15L >>> 40) & mask;
    while (newest[slot] != null && newest[slot].windowStart != windowStart) {
      slot = slot + 1 & mask;
    }
    return slot;
  }
}
