package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes records: at once, in transactions, or at a steady rate. */
final class Producers {
  private record Transaction(
      KafkaProducer<String, String> producer, Map<TopicPartition, Long> lastOffsets) {}

  private record Steady(Thread thread, AtomicBoolean running) {}

  private final String bootstrap;
  private final Inspection inspection;
  private final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
  private final Map<Long, Steady> steady = new ConcurrentHashMap<>();
  private final AtomicLong handles = new AtomicLong();

  Producers(String bootstrap, Inspection inspection) {
    this.bootstrap = bootstrap;
    this.inspection = inspection;
  }

  void produce(JsonNode what) throws Exception {
    try (var producer = open(Json.configs(what))) {
      send(producer, what);
    }
  }

  void begin(String id) {
    var producer = open(Map.of("transactional.id", id, "transaction.timeout.ms", "900000"));
    producer.initTransactions();
    producer.beginTransaction();
    transactions.put(id, new Transaction(producer, new HashMap<>()));
  }

  void produceIn(String id, JsonNode what) throws Exception {
    Transaction transaction = transactions.get(id);
    transaction.lastOffsets().putAll(send(transaction.producer(), what));
  }

  void end(String id, boolean commit) throws Exception {
    Transaction transaction = transactions.remove(id);
    Map<TopicPartition, Long> ends = new HashMap<>();
    for (var last : transaction.lastOffsets().entrySet()) {
      ends.put(
          last.getKey(), Math.max(last.getValue() + 1, inspection.highWatermark(last.getKey())));
    }
    try (var producer = transaction.producer()) {
      if (commit) {
        producer.commitTransaction();
      } else {
        producer.abortTransaction();
      }
    }
    for (var end : ends.entrySet()) {
      Retry.until(
          "the marker is written", () -> inspection.highWatermark(end.getKey()) > end.getValue());
    }
  }

  long startSteady(JsonNode args) {
    JsonNode what = args.get("what");
    List<String> topics = Json.strings(what.get("topics"));
    Map<String, String> configs = Json.configs(what);
    configs.putIfAbsent("linger.ms", "5");
    var producer = open(configs);
    Pace pace = new Pace(args.get("rate").asDouble());
    AtomicBoolean running = new AtomicBoolean(true);
    Thread thread =
        new Thread(
            () -> {
              try (producer) {
                for (long index = 0; running.get(); index++) {
                  for (String topic : topics) {
                    producer.send(record(what, topic, producer.partitionsFor(topic).size(), index));
                  }
                  pace.step();
                }
              }
            });
    thread.start();
    long handle = handles.incrementAndGet();
    steady.put(handle, new Steady(thread, running));
    return handle;
  }

  void stopSteady(long handle) throws InterruptedException {
    Steady producer = steady.remove(handle);
    producer.running().set(false);
    producer.thread().join();
  }

  private KafkaProducer<String, String> open(Map<String, String> overrides) {
    Map<String, Object> configs = new HashMap<>();
    configs.put("bootstrap.servers", bootstrap);
    // A batch leaves when it is full or flushed, so its bounds don't depend on timing.
    configs.put("linger.ms", "60000");
    configs.put("batch.size", "65536");
    // With more, a new partition that refuses a first batch and takes the second is stuck for good.
    configs.put("max.in.flight.requests.per.connection", "1");
    configs.putAll(overrides);
    return new KafkaProducer<>(configs, new StringSerializer(), new StringSerializer());
  }

  /** Returns the last offset written to each partition. */
  private static Map<TopicPartition, Long> send(
      KafkaProducer<String, String> producer, JsonNode what) throws Exception {
    Map<TopicPartition, Long> lastOffsets = new ConcurrentHashMap<>();
    AtomicReference<Exception> failure = new AtomicReference<>();
    long count = what.get("count").asLong();
    for (String topic : Json.strings(what.get("topics"))) {
      int partitions = producer.partitionsFor(topic).size();
      for (long index = 0; index < count && failure.get() == null; index++) {
        producer.send(
            record(what, topic, partitions, index),
            (written, error) -> {
              if (error == null) {
                lastOffsets.put(new TopicPartition(topic, written.partition()), written.offset());
              } else {
                failure.compareAndSet(null, error);
              }
            });
      }
      producer.flush();
    }
    if (failure.get() != null) {
      throw failure.get();
    }
    return lastOffsets;
  }

  static ProducerRecord<String, String> record(
      JsonNode what, String topic, int partitions, long index) {
    int chosen = what.get("partition").asInt((int) (index % partitions));
    Integer partition = chosen < 0 ? null : chosen;
    JsonNode records = what.get("records");
    if (!records.isEmpty()) {
      JsonNode given = records.get((int) (index % records.size()));
      Long timestamp = given.hasNonNull("timestamp_ms") ? given.get("timestamp_ms").asLong() : null;
      return new ProducerRecord<>(
          topic,
          partition,
          timestamp,
          given.get("key").textValue(),
          given.get("value").textValue(),
          headers(given));
    }
    Long timestamp =
        what.hasNonNull("first_timestamp_ms")
            ? what.get("first_timestamp_ms").asLong()
                + index * what.get("timestamp_step_ms").asLong()
            : null;
    String key = what.hasNonNull("keys") ? "key-" + index % what.get("keys").asLong() : null;
    int size = what.get("size").asInt();
    String value = (index + ".".repeat(size)).substring(0, size);
    return new ProducerRecord<>(topic, partition, timestamp, key, value, headers(what));
  }

  private static List<Header> headers(JsonNode owner) {
    List<Header> headers = new ArrayList<>();
    for (JsonNode pair : owner.get("headers")) {
      headers.add(
          new RecordHeader(
              pair.get(0).asText(), pair.get(1).asText().getBytes(StandardCharsets.UTF_8)));
    }
    return headers;
  }
}
