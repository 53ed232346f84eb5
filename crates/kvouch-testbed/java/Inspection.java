package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.DescribeClusterOptions;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Reads the state of the cluster, and changes nothing. */
final class Inspection {
  private final String bootstrap;
  private final Admin admin;

  Inspection(String bootstrap, Admin admin) {
    this.bootstrap = bootstrap;
    this.admin = admin;
  }

  List<Integer> liveNodes() throws InterruptedException {
    try {
      return admin
          .describeCluster(new DescribeClusterOptions().timeoutMs(1000))
          .nodes()
          .get()
          .stream()
          .map(Node::id)
          .toList();
    } catch (ExecutionException notUp) {
      return List.of();
    }
  }

  Map<String, String> topics() throws Exception {
    Map<String, String> ids = new HashMap<>();
    for (var topic :
        admin.listTopics(new ListTopicsOptions().listInternal(true)).listings().get()) {
      ids.put(topic.name(), topic.topicId().toString());
    }
    return ids;
  }

  List<Integer> leaders(String topic) throws Exception {
    List<Integer> leaders = new ArrayList<>();
    for (var partition :
        admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions()) {
      Node leader = partition.leader();
      leaders.add(leader == null || leader.id() < 0 ? null : leader.id());
    }
    return leaders;
  }

  List<Map<String, Long>> offsets(String topic) throws Exception {
    List<Map<String, Long>> offsets = new ArrayList<>();
    int partitions = leaders(topic).size();
    for (int index = 0; index < partitions; index++) {
      TopicPartition partition = new TopicPartition(topic, index);
      offsets.add(
          Map.of(
              "log_start",
                  offset(partition, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED),
              "last_stable", offset(partition, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED),
              "high_watermark", highWatermark(partition)));
    }
    return offsets;
  }

  long highWatermark(TopicPartition partition) throws Exception {
    return offset(partition, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED);
  }

  private long offset(TopicPartition partition, OffsetSpec which, IsolationLevel isolation)
      throws Exception {
    return admin
        .listOffsets(Map.of(partition, which), new ListOffsetsOptions(isolation))
        .partitionResult(partition)
        .get()
        .offset();
  }

  Map<String, String> groups() throws Exception {
    Map<String, String> states = new HashMap<>();
    for (var group : admin.listGroups().all().get()) {
      states.put(group.groupId(), group.groupState().map(Object::toString).orElse("Unknown"));
    }
    return states;
  }

  List<Map<String, Object>> commits(String group) throws Exception {
    List<Map<String, Object>> commits = new ArrayList<>();
    admin
        .listConsumerGroupOffsets(group)
        .partitionsToOffsetAndMetadata()
        .get()
        .forEach(
            (partition, commit) -> {
              if (commit != null) {
                commits.add(
                    Map.of(
                        "group",
                        group,
                        "topic",
                        partition.topic(),
                        "partition",
                        partition.partition(),
                        "offset",
                        commit.offset()));
              }
            });
    return commits;
  }

  Map<Integer, JsonNode> shareOffsets(JsonNode args) throws Exception {
    String group = args.get("group").asText();
    Map<Integer, JsonNode> offsets = new HashMap<>();
    admin
        .listShareGroupOffsets(Map.of(group, new ListShareGroupOffsetsSpec()))
        .partitionsToOffsetInfo(group)
        .get()
        .forEach(
            (partition, info) -> {
              if (info != null && partition.topic().equals(args.get("topic").asText())) {
                offsets.put(
                    partition.partition(),
                    Json.MAPPER
                        .createObjectNode()
                        .put("start", info.startOffset())
                        .put("lag", info.lag().orElse(null)));
              }
            });
    return offsets;
  }

  List<JsonNode> read(TopicPartition partition) {
    Map<String, Object> configs =
        Map.of(
            "bootstrap.servers", bootstrap,
            "isolation.level", "read_committed",
            "auto.offset.reset", "earliest",
            "allow.auto.create.topics", "false",
            "fetch.max.wait.ms", "50");
    List<JsonNode> records = new ArrayList<>();
    try (var consumer =
        new KafkaConsumer<>(configs, new StringDeserializer(), new StringDeserializer())) {
      consumer.assign(List.of(partition));
      long end = consumer.endOffsets(List.of(partition)).get(partition);
      while (consumer.position(partition) < end) {
        consumer.poll(Duration.ofMillis(100)).forEach(record -> records.add(describe(record)));
      }
    }
    return records;
  }

  private static JsonNode describe(ConsumerRecord<String, String> record) {
    List<List<String>> headers =
        Arrays.stream(record.headers().toArray())
            .map(
                header ->
                    List.of(
                        header.key(),
                        header.value() == null
                            ? ""
                            : new String(header.value(), StandardCharsets.UTF_8)))
            .toList();
    return Json.MAPPER
        .createObjectNode()
        .put("offset", record.offset())
        .put("timestamp_ms", record.timestamp())
        .put("key", record.key())
        .put("value", record.value())
        .set("headers", Json.MAPPER.valueToTree(headers));
  }
}
