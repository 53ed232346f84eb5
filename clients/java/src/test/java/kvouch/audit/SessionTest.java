package kvouch.audit;

import static kvouch.audit.Fixtures.NOW;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntConsumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

public class SessionTest {
  private static final TopicPartition ORDERS = new TopicPartition("orders", 0);
  private static final int FLOOD = 300_000;

  @Rule public final Timeout timeout = Timeout.seconds(60);

  private final AtomicLong clock = new AtomicLong(NOW);

  @Test
  public void spansJoinAndNeverGoBackThoughTheClockDoes() throws InterruptedException {
    Session session = session("kvouch.interval.ms", 1);
    long[][] timeline = {
      // clock, from, until
      {NOW, NOW, NOW},
      {NOW + 50, NOW, NOW + 50},
      {NOW - 9000, NOW + 50, NOW + 50},
      {NOW + 70, NOW + 50, NOW + 70},
    };
    for (long[] row : timeline) {
      clock.set(row[0]);
      Fields receipt = new Fields(session.next().encode(session.identity, "", 0));
      assertEquals(row[1], receipt.number(Fields.COVERS_FROM));
      assertEquals(row[2], receipt.number(Fields.COVERS_UNTIL));
    }
  }

  @Test
  public void aRunForEachRecordIsBounded() throws InterruptedException {
    Session session = session();
    flood(session, i -> receive(session, ORDERS, (long) i << 40, NOW));
  }

  @Test
  public void aWindowForEachRecordIsBounded() throws InterruptedException {
    Session session = session();
    flood(session, i -> receive(session, ORDERS, i, Long.MAX_VALUE - i * 20_000L));
  }

  @Test
  public void aTopicForEachRecordIsBounded() throws InterruptedException {
    Session session = session();
    String name = String.join("", Collections.nCopies(240, "t"));
    flood(session, i -> receive(session, new TopicPartition(name + i, i), 0, NOW));
  }

  @Test
  public void recordsAllocateNothing() {
    Session session = session();
    List<ConsumerRecord<String, String>> records = new ArrayList<>();
    for (int i = 0; i < 100_000; i++) {
      long timestamp = i > 99_000 && i % 100 == 0 ? NOW - 1 : NOW + i % 3;
      records.add(Fixtures.record(0, i, timestamp, 100, new RecordHeaders()));
    }
    // Loads the classes.
    session.received(ORDERS, records, null, NOW);
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    long before = threads.getThreadAllocatedBytes(Thread.currentThread().getId());
    session.received(ORDERS, records, null, NOW);
    long allocated = threads.getThreadAllocatedBytes(Thread.currentThread().getId()) - before;
    assertTrue(allocated + " bytes", allocated < records.size());
  }

  @Test
  public void aPollGivesTheSameReceiptAsItsRecordsOneByOne() throws InterruptedException {
    Random random = new Random(1);
    Session session = session();
    Ledger oneByOne = new Ledger(session.identity.windowMs);
    oneByOne.select(ORDERS.topic(), ORDERS.partition());
    long offset = 1000;
    long timestamp = NOW;
    for (int poll = 0; poll < 50; poll++) {
      List<ConsumerRecord<String, String>> records = new ArrayList<>();
      for (int i = 0; i < 100; i++) {
        offset += random.nextInt(20) == 0 ? random.nextInt(7) - 3 : 1;
        if (random.nextInt(10) == 0) {
          timestamp = random.nextInt(10) == 0 ? -1 : NOW + random.nextInt(400) - 200;
        }
        records.add(Fixtures.record(0, offset, timestamp, i - 1, new RecordHeaders()));
        oneByOne.add(offset, timestamp, -1, i - 1, Checksums.UNSEEN, NOW + poll);
      }
      session.received(ORDERS, records, null, NOW + poll);
    }
    session.next();
    session.close();
    assertArrayEquals(
        new Receipt(Receipt.GOODBYE, 1, NOW, NOW, 0, oneByOne).encode(session.identity, "", 0),
        session.next().encode(session.identity, "", 0));
  }

  /** Nothing is sent meanwhile, as in an outage. */
  private static void flood(Session session, IntConsumer oneRecord) throws InterruptedException {
    for (int i = 0; i < FLOOD; i++) {
      oneRecord.accept(i);
    }
    session.close();
    long entered = 0;
    for (int sequence = 0; sequence <= Session.MOST_WAITING; sequence++) {
      byte[] bytes = session.next().encode(session.identity, "", 0);
      assertTrue(bytes.length + " bytes", bytes.length < Ledger.FULL_BYTES + 2048);
      Fields receipt = new Fields(bytes);
      assertEquals(sequence, receipt.number(Fields.SEQUENCE));
      entered += receipt.records();
      boolean last = sequence == Session.MOST_WAITING;
      assertEquals(last, receipt.number(Fields.KIND) == Receipt.GOODBYE);
      assertEquals(last ? FLOOD - entered : 0, receipt.number(Fields.UNRECORDED));
    }
    assertTrue(entered < FLOOD);
  }

  private static void receive(Session session, TopicPartition from, long offset, long timestamp) {
    ConsumerRecord<?, ?> record = Fixtures.record(0, offset, timestamp, 1, new RecordHeaders());
    session.received(from, Collections.singletonList(record), null, NOW);
  }

  private Session session(Object... settings) {
    Identity identity = new Settings(Fixtures.config(settings)).identity(Identity.CONSUMER, NOW);
    return new Session(identity, "_kvouch-receipts", clock::get);
  }
}
