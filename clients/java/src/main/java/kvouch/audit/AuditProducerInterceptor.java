package kvouch.audit;

import java.util.Map;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.header.Headers;

/** Sends receipts for acknowledged records. Name it in a producer's {@code interceptor.classes}. */
public final class AuditProducerInterceptor<K, V>
    implements ProducerInterceptor<K, V>, ClusterResourceListener {
  private final Reporter.Connector connector;
  private Reporter reporter;
  private boolean seesValues;

  public AuditProducerInterceptor() {
    this(Reporter.KAFKA);
  }

  AuditProducerInterceptor(Reporter.Connector connector) {
    this.connector = connector;
  }

  @Override
  public void configure(Map<String, ?> configs) {
    Settings settings = new Settings(configs);
    // Inside another serializer, the wrapper would not see the bytes that are sent.
    seesValues = settings.namesClass("value.serializer", AuditSerializer.class);
    reporter = Reporter.start(settings, Identity.PRODUCER, connector);
  }

  @Override
  public void onUpdate(ClusterResource cluster) {
    if (reporter != null) {
      reporter.learn(cluster);
    }
  }

  @Override
  public ProducerRecord<K, V> onSend(ProducerRecord<K, V> record) {
    return record;
  }

  /** Clients before 4.1 call this one. */
  @Override
  public void onAcknowledgement(RecordMetadata metadata, Exception exception) {
    onAcknowledgement(metadata, exception, null);
  }

  @Override
  public void onAcknowledgement(RecordMetadata metadata, Exception exception, Headers headers) {
    // Without metadata, the send failed before it had so much as a topic.
    if (reporter == null || metadata == null) {
      return;
    }
    try {
      long crc = Checksums.UNSEEN;
      if (seesValues && headers != null) {
        boolean isNull = metadata.serializedValueSize() < 0;
        crc = isNull ? Checksums.CRC_OF_NULL : ContentHeader.crcIn(headers);
      }
      reporter.session.acknowledged(metadata, exception != null, crc);
    } catch (RuntimeException partialMetadata) {
      reporter.session.missed(exception == null ? 1 : 0);
    }
  }

  @Override
  public void close() {
    if (reporter != null) {
      reporter.close();
    }
  }
}
