package kvouch.audit;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Deserializer;

/** Wraps a consumer's value deserializer, so that receipts have a checksum of content. */
public final class AuditDeserializer<T> implements Deserializer<T>, ClusterResourceListener {
  private Deserializer<T> delegate;

  /** Wraps the class that {@code kvouch.value.deserializer} names. */
  public AuditDeserializer() {}

  public AuditDeserializer(Deserializer<T> delegate) {
    this.delegate = Objects.requireNonNull(delegate, "delegate");
  }

  @Override
  @SuppressWarnings("unchecked")
  public void configure(Map<String, ?> configs, boolean isKey) {
    if (delegate == null) {
      delegate =
          Delegates.create(configs, "kvouch.value.deserializer", Deserializer.class, getClass());
    }
    delegate.configure(configs, isKey);
  }

  @Override
  public T deserialize(String topic, byte[] data) {
    return delegate.deserialize(topic, data);
  }

  @Override
  public T deserialize(String topic, Headers headers, byte[] data) {
    note(headers, Checksums.crc(data));
    return delegate.deserialize(topic, headers, data);
  }

  /** Only clients that have this overload call it, so the delegate has it too. */
  @Override
  public T deserialize(String topic, Headers headers, ByteBuffer data) {
    note(headers, Checksums.crc(data));
    return delegate.deserialize(topic, headers, data);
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

  private static void note(Headers headers, long crc) {
    if (headers == null) {
      return;
    }
    SeenValues.ofThisThread().add(headers, crc);
    try {
      headers.remove(ContentHeader.KEY);
    } catch (IllegalStateException readOnly) {
      // No consumer's are, and another caller's headers are not ours to change.
    }
  }
}
