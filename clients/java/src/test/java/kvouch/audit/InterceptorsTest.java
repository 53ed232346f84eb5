package kvouch.audit;

import static kvouch.audit.Fixtures.ack;
import static kvouch.audit.Fixtures.config;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertTrue;

import java.util.Collections;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import kvouch.audit.Fixtures.ReceiptsTopic;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

public class InterceptorsTest {
  @Rule public final Timeout timeout = Timeout.seconds(60);

  private final ReceiptsTopic topic = new ReceiptsTopic();

  @Test
  public void theHelloGoesAtOnceAndTheGoodbyeHasTheLastEntries() throws InterruptedException {
    AuditProducerInterceptor<String, String> producer = topic.producer();
    assertEquals(Receipt.HELLO, topic.received.take().number(Fields.KIND));
    producer.onUpdate(new ClusterResource("east"));
    producer.onUpdate(new ClusterResource(null));
    producer.onAcknowledgement(ack("orders", 0, 5), null);
    producer.onAcknowledgement(ack("_kvouch-receipts", 0, 5), null);
    producer.close();
    producer.close();

    Fields goodbye = topic.received.remove();
    assertEquals(Receipt.GOODBYE, goodbye.number(Fields.KIND));
    assertEquals("east", goodbye.text(Fields.CLUSTER_ID));
    assertEquals(1, goodbye.records());
    assertTrue(topic.received.isEmpty() && topic.closed());
  }

  @Test
  public void failedSendsAreInDoubtWhateverTheirMetadata() {
    AuditProducerInterceptor<String, String> producer = topic.producer();
    Exception failure = new KafkaException();
    producer.onAcknowledgement(null, failure);
    producer.onAcknowledgement(new RecordMetadata(null, -1, 0, -1, -1, -1), failure, null);
    producer.onAcknowledgement(ack("orders", -1, -1), failure);
    producer.onAcknowledgement(ack("orders", -1, -1), failure, new RecordHeaders());
    producer.onAcknowledgement(ack("orders", -1, 5), null);
    producer.close();

    Fields orders = topic.last().messages(Fields.TOPICS).get(0);
    assertEquals(2, orders.number(Fields.TOPIC_IN_DOUBT));
    assertEquals(1, orders.number(Fields.TOPIC_WITHOUT_OFFSET));
    assertEquals(0, topic.last().records() + topic.last().number(Fields.UNRECORDED));
  }

  @Test
  public void receiptsThatCannotBeSentKeepTheirNumbersAndAreCounted() throws InterruptedException {
    topic.refusals.set(2);
    AtomicInteger attempts = new AtomicInteger();
    AuditProducerInterceptor<String, String> producer =
        new AuditProducerInterceptor<>(
            config -> {
              if (attempts.getAndIncrement() == 0) {
                throw new KafkaException("no resolvable bootstrap urls");
              }
              return topic;
            });
    producer.configure(config("kvouch.interval.ms", "1"));
    Fields first = topic.received.take();
    producer.close();
    assertEquals(3, first.number(Fields.SEQUENCE));
    assertEquals(3, first.number(Fields.DROPPED_RECEIPTS));
  }

  @Test
  public void aStuckReporterHoldsUpNeitherRecordsNorClose() {
    Semaphore stuck = new Semaphore(0);
    CompletableFuture<Thread> background = new CompletableFuture<>();
    Reporter reporter =
        Reporter.start(
            new Settings(config()),
            Identity.PRODUCER,
            config -> {
              background.complete(Thread.currentThread());
              stuck.acquireUninterruptibly();
              return topic;
            });
    assertTrue(background.join().isDaemon());
    for (long offset = 0; offset < 1_000_000; offset += 2) {
      reporter.session.acknowledged(ack("orders", offset, 5), false, Checksums.UNSEEN);
    }
    reporter.close(1);
    assertTrue(topic.received.isEmpty());
    stuck.release();
  }

  @Test
  public void closingWaitsTenSecondsForAStuckReporterOrTwoWhileFailing() {
    CompletableFuture<Long> whileFailing = CompletableFuture.supplyAsync(() -> secondsToClose(1));
    assertTrue(secondsToClose(0) >= 10);
    assertTrue(whileFailing.join() >= 2);
  }

  private static long secondsToClose(int failures) {
    Semaphore stuck = new Semaphore(0);
    Semaphore attempts = new Semaphore(0);
    AtomicInteger failuresLeft = new AtomicInteger(failures);
    Reporter reporter =
        Reporter.start(
            new Settings(config("kvouch.interval.ms", "1")),
            Identity.PRODUCER,
            config -> {
              if (failuresLeft.getAndDecrement() > 0) {
                throw new KafkaException("no resolvable bootstrap urls");
              }
              attempts.release();
              stuck.acquireUninterruptibly();
              return new Fixtures.ReceiptsTopic();
            });
    attempts.acquireUninterruptibly();
    long began = System.nanoTime();
    reporter.close();
    stuck.release();
    return (System.nanoTime() - began) / 1_000_000_000;
  }

  @Test
  public void anInterruptedApplicationSaysGoodbyeAndStaysInterrupted() {
    AuditProducerInterceptor<String, String> producer = topic.producer();
    Thread.currentThread().interrupt();
    producer.close();
    assertTrue(Thread.interrupted());
    assertEquals(Receipt.GOODBYE, topic.last().number(Fields.KIND));
  }

  @Test
  public void badNumbersFallBackToTheDefaults() {
    topic.producer("kvouch.interval.ms", "soon", "kvouch.window.ms", 0).close();
    assertEquals(15_000, topic.last().number(Fields.INTERVAL_MS));
    assertEquals(15_000, topic.last().number(Fields.WINDOW_MS));
  }

  @Test
  public void aSettingThatKafkaRefusesDoesNotReachTheApplication() {
    AuditProducerInterceptor<String, String> producer = new AuditProducerInterceptor<>();
    producer.configure(config("kvouch.receipts.acks", "most"));
    producer.onAcknowledgement(ack("orders", 0, 5), null);
    producer.close();
  }

  @Test
  public void aConsumerWithoutAGroupSendsNothing() {
    AuditConsumerInterceptor<String, String> consumer = topic.consumer();
    consumer.onConsume(onePoll());
    consumer.close();
    assertTrue(topic.received.isEmpty());
  }

  @Test
  public void aConsumerPassesOnWhatItGetsAndOwnsUpToWhatItCannotEnter() {
    AuditConsumerInterceptor<String, String> consumer = topic.consumer("group.id", "billing");
    ConsumerRecords<String, String> records = onePoll();
    assertSame(records, consumer.onConsume(records));
    consumer.onConsume(Fixtures.poll(Collections.singletonList(null)));
    consumer.onCommit(Collections.singletonMap(null, null));
    consumer.close();
    assertEquals(1, topic.last().records());
    assertEquals(1, topic.last().number(Fields.UNRECORDED));
  }

  private static ConsumerRecords<String, String> onePoll() {
    return Fixtures.poll(
        Collections.singletonList(Fixtures.record(0, 0, Fixtures.NOW, 5, new RecordHeaders())));
  }
}
