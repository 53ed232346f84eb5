package kvouch.audit;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.MockProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.record.TimestampType;

/** What Kafka's clients would give to the interceptors, and a receipts topic in memory. */
final class Fixtures {
  static final long NOW = 1_700_000_010_000L;

  private Fixtures() {}

  static Map<String, Object> config(Object... keysAndValues) {
    Map<String, Object> config = new HashMap<>();
    for (int i = 0; i < keysAndValues.length; i += 2) {
      config.put((String) keysAndValues[i], keysAndValues[i + 1]);
    }
    return config;
  }

  static RecordMetadata ack(String topic, long offset, int valueSize) {
    return new RecordMetadata(new TopicPartition(topic, 0), offset, 0, NOW, -1, valueSize);
  }

  static ConsumerRecord<String, String> record(
      int partition, long offset, long timestamp, int valueSize, Headers headers) {
    return new ConsumerRecord<>(
        "orders",
        partition,
        offset,
        timestamp,
        TimestampType.CREATE_TIME,
        -1,
        valueSize,
        null,
        null,
        headers,
        Optional.empty());
  }

  static ConsumerRecords<String, String> poll(List<ConsumerRecord<String, String>> records) {
    return new ConsumerRecords<>(
        Collections.singletonMap(new TopicPartition("orders", 0), records), Collections.emptyMap());
  }

  static final class ReceiptsTopic extends MockProducer<byte[], byte[]> {
    final BlockingQueue<Fields> received = new LinkedBlockingQueue<>();
    final AtomicInteger refusals = new AtomicInteger();

    @Override
    public Future<RecordMetadata> send(ProducerRecord<byte[], byte[]> record, Callback callback) {
      if (refusals.getAndDecrement() > 0) {
        callback.onCompletion(null, new TimeoutException("no such topic"));
      } else {
        received.add(new Fields(record.value()));
        callback.onCompletion(null, null);
      }
      return null;
    }

    Fields last() {
      return received.stream().reduce((earlier, later) -> later).get();
    }

    AuditProducerInterceptor<String, String> producer(Object... settings) {
      AuditProducerInterceptor<String, String> made = new AuditProducerInterceptor<>(c -> this);
      made.configure(config(settings));
      return made;
    }

    AuditConsumerInterceptor<String, String> consumer(Object... settings) {
      AuditConsumerInterceptor<String, String> made = new AuditConsumerInterceptor<>(c -> this);
      made.configure(config(settings));
      return made;
    }
  }
}
