package kvouch.audit;

import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.TopicPartition;

/** Sends receipts for delivered records. Name it in a consumer's {@code interceptor.classes}. */
public final class AuditConsumerInterceptor<K, V>
    implements ConsumerInterceptor<K, V>, ClusterResourceListener {
  private final Reporter.Connector connector;
  private Reporter reporter;
  private boolean seesValues;

  public AuditConsumerInterceptor() {
    this(Reporter.KAFKA);
  }

  AuditConsumerInterceptor(Reporter.Connector connector) {
    this.connector = connector;
  }

  @Override
  public void configure(Map<String, ?> configs) {
    Settings settings = new Settings(configs);
    // Inside another deserializer, the wrapper would not see the bytes that were fetched.
    seesValues = settings.namesClass("value.deserializer", AuditDeserializer.class);
    // Without a group, as when Streams restores a store, nothing is owed.
    if (settings.hasGroup()) {
      reporter = Reporter.start(settings, Identity.CONSUMER, connector);
    }
  }

  @Override
  public void onUpdate(ClusterResource cluster) {
    if (reporter != null) {
      reporter.learn(cluster);
    }
  }

  @Override
  public ConsumerRecords<K, V> onConsume(ConsumerRecords<K, V> records) {
    SeenValues values = seesValues ? SeenValues.ofThisThread() : null;
    if (reporter != null && records != null) {
      enter(records, values);
    }
    if (values != null) {
      values.clear();
    }
    return records;
  }

  private void enter(ConsumerRecords<K, V> records, SeenValues values) {
    long now = System.currentTimeMillis();
    try {
      for (TopicPartition partition : records.partitions()) {
        reporter.session.received(partition, records.records(partition), values, now);
      }
    } catch (RuntimeException malformedByAnotherInterceptor) {
      reporter.session.missed(1);
    }
  }

  @Override
  public void onCommit(Map<TopicPartition, OffsetAndMetadata> offsets) {
    if (reporter == null || offsets == null) {
      return;
    }
    offsets.forEach(
        (partition, commit) -> {
          if (partition != null && partition.topic() != null && commit != null) {
            reporter.session.committed(partition, commit.offset());
          }
        });
  }

  @Override
  public void close() {
    if (reporter != null) {
      reporter.close();
    }
  }
}
