package kvouch.audit;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Sends a session's receipts from a thread of its own, where anything may block or fail. */
final class Reporter {
  /** Opens the receipts' producer. */
  interface Connector extends Function<Map<String, Object>, Producer<byte[], byte[]>> {}

  /** The serializers are instances, so that no class loader is asked for them. */
  static final Connector KAFKA =
      config -> new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());

  private static final Logger LOG = LoggerFactory.getLogger(Reporter.class);

  private static final long GOODBYE_WAIT_MS = 10_000;
  private static final long GOODBYE_WAIT_WHILE_FAILING_MS = 2_000;

  final Session session;
  private final String topic;
  private final Map<String, Object> config;
  private final Connector connector;
  private final Thread thread;
  private final AtomicLong dropped = new AtomicLong();
  private final AtomicBoolean failing = new AtomicBoolean();
  private volatile String clusterId = "";
  private volatile boolean abandoned;
  private Producer<byte[], byte[]> producer;

  private Reporter(Settings settings, int role, Connector connector) {
    Identity identity = settings.identity(role, System.currentTimeMillis());
    this.connector = connector;
    topic = settings.receiptsTopic();
    session = new Session(identity, topic, System::currentTimeMillis);
    config = settings.receiptsProducer(identity.session);
    // It inherits the context class loader with which the client finds its own login modules and
    // other plug-ins. In Connect, no other would do.
    thread = new Thread(this::run, "kvouch-audit | " + identity.clientId);
    thread.setDaemon(true);
  }

  /** Returns null if it can't start. */
  static Reporter start(Settings settings, int role, Connector connector) {
    try {
      Reporter reporter = new Reporter(settings, role, connector);
      reporter.thread.start();
      return reporter;
    } catch (RuntimeException | LinkageError | OutOfMemoryError error) {
      LOG.error("Cannot start auditing; this client works, but sends no receipts", error);
      return null;
    }
  }

  void learn(ClusterResource cluster) {
    if (cluster != null && cluster.clusterId() != null) {
      clusterId = cluster.clusterId();
    }
  }

  void close() {
    close(failing.get() ? GOODBYE_WAIT_WHILE_FAILING_MS : GOODBYE_WAIT_MS);
  }

  void close(long waitMs) {
    if (abandoned) {
      return;
    }
    session.close();
    // Applications often close because they were interrupted, and still owe their goodbye.
    boolean interrupted = Thread.interrupted();
    try {
      thread.join(waitMs);
    } catch (InterruptedException again) {
      interrupted = true;
    }
    if (thread.isAlive()) {
      LOG.warn("Gave up on the last receipts for {}; an audit may be inconclusive", topic);
      abandoned = true;
      thread.interrupt();
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private void run() {
    try {
      Receipt receipt;
      do {
        receipt = session.next();
        send(receipt);
      } while (receipt.kind != Receipt.GOODBYE && !abandoned);
    } catch (InterruptedException interrupted) {
      abandoned = true;
    } finally {
      disconnect();
    }
  }

  private void send(Receipt receipt) {
    try {
      // Tried anew for each receipt: a broker's name may resolve later.
      if (producer == null) {
        producer = connector.apply(config);
      }
      byte[] value = receipt.encode(session.identity, clusterId, dropped.get());
      producer.send(
          new ProducerRecord<>(topic, session.identity.session, value),
          (metadata, error) -> settle(error));
    } catch (RuntimeException | LinkageError | OutOfMemoryError error) {
      settle(error);
    }
  }

  private void settle(Throwable error) {
    if (error != null) {
      dropped.incrementAndGet();
      if (!failing.getAndSet(true) && !abandoned) {
        LOG.warn("Cannot send receipts to {}; dropping and counting them", topic, error);
      }
    } else if (failing.getAndSet(false)) {
      LOG.info("Receipts reach {} again; {} were dropped so far", topic, dropped.get());
    }
  }

  private void disconnect() {
    try {
      if (producer != null) {
        producer.close(Duration.ofMillis(abandoned ? 0 : GOODBYE_WAIT_MS));
      }
    } catch (RuntimeException error) {
      LOG.debug("The receipts' producer did not close cleanly", error);
    }
  }
}
