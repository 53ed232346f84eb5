package kvouch.audit;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.producer.BufferExhaustedException;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

/** The receipts on their way, in Kafka's own producer. */
public class BufferTest {
  @Rule public final Timeout timeout = Timeout.seconds(100);

  private final AtomicLong takenBytes = new AtomicLong();
  private final List<byte[]> refused = new CopyOnWriteArrayList<>();
  private volatile Watched producer;
  private StalledBroker broker;
  private Reporter reporter;
  private long records;

  @Before
  public void listen() throws IOException {
    broker = new StalledBroker();
  }

  @After
  public void close() throws IOException {
    reporter.close(1);
    broker.close();
  }

  @Test
  public void receiptsBeyondTwoMebibytesAreDroppedAndCounted() {
    start(100);
    acknowledgeUntil(() -> refused.size() >= 3);
    assertBufferIsFull();
    for (int earlier = 0; earlier < 3; earlier++) {
      assertEquals(earlier, new Fields(refused.get(earlier)).number(Fields.DROPPED_RECEIPTS));
    }
  }

  @Test
  public void theApplicationGoesOnWhileAReceiptWaitsForRoom() {
    start(600_000);
    acknowledgeUntil(() -> producer != null && producer.waitsForRoom());
    long moreThanMayWait = records + 300_000;
    acknowledgeUntil(() -> records >= moreThanMayWait);
    assertTrue(producer.waitsForRoom() && refused.isEmpty());
    assertBufferIsFull();
  }

  private void start(int maxBlockMs) {
    Map<String, Object> config =
        Fixtures.config(
            "bootstrap.servers", broker.address(), "kvouch.receipts.max.block.ms", maxBlockMs);
    reporter =
        Reporter.start(new Settings(config), Identity.PRODUCER, own -> producer = new Watched(own));
  }

  /** Each record is a run of its own, so receipts fill up. */
  private void acknowledgeUntil(BooleanSupplier done) {
    while (!done.getAsBoolean() && !Thread.currentThread().isInterrupted()) {
      for (int i = 0; i < 1000; i++) {
        reporter.session.acknowledged(
            Fixtures.ack("orders", records++ << 24, 1), false, Checksums.UNSEEN);
      }
    }
  }

  private void assertBufferIsFull() {
    long bytes = takenBytes.get();
    assertTrue(bytes + " bytes", bytes > (2 << 20) - Ledger.FULL_BYTES && bytes <= 2 << 20);
  }

  private final class Watched extends KafkaProducer<byte[], byte[]> {
    Watched(Map<String, Object> config) {
      super(config, new ByteArraySerializer(), new ByteArraySerializer());
      while (!knowsTheLeader()) {}
    }

    /** A short {@code max.block.ms} would else drop receipts for want of it. */
    private boolean knowsTheLeader() {
      try {
        return !partitionsFor(StalledBroker.TOPIC).isEmpty();
      } catch (TimeoutException notYet) {
        return false;
      }
    }

    boolean waitsForRoom() {
      return metrics().values().stream()
          .anyMatch(
              one ->
                  one.metricName().name().equals("waiting-threads")
                      && one.metricValue().equals(1.0));
    }

    @Override
    public Future<RecordMetadata> send(ProducerRecord<byte[], byte[]> record, Callback callback) {
      Future<RecordMetadata> sent =
          super.send(
              record,
              (metadata, error) -> {
                if (error instanceof BufferExhaustedException) {
                  refused.add(record.value());
                }
                callback.onCompletion(metadata, error);
              });
      takenBytes.addAndGet(sent.isDone() ? 0 : record.value().length);
      return sent;
    }
  }
}
