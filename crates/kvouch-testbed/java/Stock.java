package kvouch.testbed;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** What is on hand of each product, in a CSV file. */
final class Stock {
  private static final long OPENING = 1000;
  private static final int REMEMBERED = 10_000;

  private final Path file;
  private final Map<String, Long> onHand = new TreeMap<>();
  private final List<Movement> repaired = new ArrayList<>();
  private final Set<String> recent = new LinkedHashSet<>();
  private boolean mended;

  Stock(Path file) {
    this.file = file;
  }

  /** False for a movement that is delivered again, as after a rebalance. */
  synchronized boolean isNew(Movement movement) {
    if (recent.size() > REMEMBERED) {
      recent.remove(recent.iterator().next());
    }
    return recent.add(movement.id());
  }

  synchronized void add(String sku, int change) {
    onHand.put(sku, onHand.getOrDefault(sku, OPENING) + change);
  }

  /** Books a replayed movement. */
  synchronized void repair(Movement movement) {
    repaired.add(movement);
    add(movement.sku(), repairChange(movement));
  }

  /** Until it is mended, this has the demo's bug: it takes a return for a sale. */
  private int repairChange(Movement movement) {
    if (mended) {
      return movement.change();
    }
    return movement.type() == Movement.Type.DELIVERED ? movement.quantity() : -movement.quantity();
  }

  /** Takes back each replayed movement, and books it again without the bug. */
  synchronized void mend() throws IOException {
    repaired.forEach(movement -> add(movement.sku(), -repairChange(movement)));
    mended = true;
    repaired.forEach(movement -> add(movement.sku(), repairChange(movement)));
    save();
  }

  /** A reader never sees half a file. */
  synchronized void save() throws IOException {
    StringBuilder csv = new StringBuilder("sku,on_hand\n");
    onHand.forEach((sku, count) -> csv.append(sku).append(',').append(count).append('\n'));
    Path draft = Files.writeString(Path.of(file + ".new"), csv);
    Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
  }
}
