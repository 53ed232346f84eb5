package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A KafkaConsumer: a member under either protocol, or one that only assigns itself partitions. */
final class PlainWorker extends Worker {
  private final String kind;
  private final Map<TopicPartition, OffsetAndMetadata> uncommitted = new HashMap<>();
  private long lastCommitNanos = System.nanoTime();

  PlainWorker(String bootstrap, JsonNode how) {
    super(bootstrap, how);
    kind = how.get("kind").asText();
  }

  @Override
  void work() {
    Map<String, Object> configs =
        configs(
            Map.of(
                "group.id", group,
                "group.protocol", kind.equals("consumer") ? "consumer" : "classic",
                "enable.auto.commit", "false",
                "auto.offset.reset", "earliest",
                "allow.auto.create.topics", "false",
                "fetch.max.wait.ms", "100"));
    if (kind.equals("classic")) {
      // Members learn of a rebalance from a heartbeat.
      configs.putIfAbsent("heartbeat.interval.ms", "500");
    }
    try (var consumer =
        new KafkaConsumer<>(configs, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      if (kind.equals("assign_only")) {
        consumer.assign(
            consumer.partitionsFor(topic).stream()
                .map(info -> new TopicPartition(topic, info.partition()))
                .toList());
      } else {
        consumer.subscribe(List.of(topic));
      }
      while (isRunning()) {
        if (takesRecords()) {
          consumer.resume(consumer.assignment());
        } else {
          consumer.pause(consumer.assignment());
        }
        ConsumerRecords<byte[], byte[]> records = consumer.poll(POLL);
        memberId = consumer.groupMetadata().memberId();
        partitions =
            consumer.assignment().stream().map(TopicPartition::partition).sorted().toList();
        handle(consumer, records);
        commitIfDue(consumer);
      }
      commit(consumer);
    }
  }

  private void handle(Consumer<?, ?> consumer, ConsumerRecords<byte[], byte[]> records) {
    for (TopicPartition partition : records.partitions()) {
      for (var record : records.records(partition)) {
        if (!takesRecords()) {
          consumer.seek(partition, record.offset());
          break;
        }
        process();
        uncommitted.put(partition, new OffsetAndMetadata(record.offset() + 1));
        commitIfDue(consumer);
      }
    }
  }

  private void commitIfDue(Consumer<?, ?> consumer) {
    if (System.nanoTime() - lastCommitNanos >= commitInterval.toNanos()) {
      commit(consumer);
    }
  }

  private void commit(Consumer<?, ?> consumer) {
    uncommitted.keySet().retainAll(consumer.assignment());
    try {
      if (!uncommitted.isEmpty()) {
        consumer.commitSync(uncommitted);
        uncommitted.clear();
      }
    } catch (RebalanceInProgressException | CommitFailedException rebalancing) {
      // The next poll rejoins, and what is still ours is committed after it.
    }
    lastCommitNanos = System.nanoTime();
  }
}
