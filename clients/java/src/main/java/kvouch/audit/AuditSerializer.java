package kvouch.audit;

import java.util.Map;
import java.util.Objects;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Serializer;

/** Wraps a producer's value serializer, so that receipts have a checksum of content. */
public final class AuditSerializer<T> implements Serializer<T>, ClusterResourceListener {
  private Serializer<T> delegate;

  /** Wraps the class that {@code kvouch.value.serializer} names. */
  public AuditSerializer() {}

  public AuditSerializer(Serializer<T> delegate) {
    this.delegate = Objects.requireNonNull(delegate, "delegate");
  }

  @Override
  @SuppressWarnings("unchecked")
  public void configure(Map<String, ?> configs, boolean isKey) {
    if (delegate == null) {
      delegate = Delegates.create(configs, "kvouch.value.serializer", Serializer.class, getClass());
    }
    delegate.configure(configs, isKey);
  }

  @Override
  public byte[] serialize(String topic, T data) {
    return delegate.serialize(topic, data);
  }

  @Override
  public byte[] serialize(String topic, Headers headers, T data) {
    byte[] value = delegate.serialize(topic, headers, data);
    ContentHeader.attach(headers, value);
    return value;
  }

  @Override
  public void onUpdate(ClusterResource cluster) {
    Delegates.tell(delegate, cluster);
  }

  @Override
  public void close() {
    if (delegate != null) {
      delegate.close();
    }
  }
}
