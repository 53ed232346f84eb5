package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Changes topics, configs, ACLs and commits, and returns once the change has taken effect. */
final class Administration {
  private final Admin admin;
  private final Inspection inspection;

  Administration(Admin admin, Inspection inspection) {
    this.admin = admin;
    this.inspection = inspection;
  }

  void createTopics(JsonNode specs) throws Exception {
    List<NewTopic> topics = new ArrayList<>();
    Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
    for (JsonNode spec : specs) {
      String name = spec.get("name").asText();
      int partitions = spec.get("partitions").asInt();
      Map<Integer, List<Integer>> replicas = new HashMap<>();
      Json.assignment(spec).forEach(nodes -> replicas.put(replicas.size(), nodes));
      NewTopic topic =
          replicas.isEmpty()
              ? new NewTopic(name, partitions, (short) 1)
              : new NewTopic(name, replicas);
      topics.add(topic.configs(Json.configs(spec)));
      for (int partition = 0; partition < partitions; partition++) {
        ends.put(new TopicPartition(name, partition), OffsetSpec.latest());
      }
    }
    admin.createTopics(topics).all().get();
    Retry.until(
        "every leader answers", () -> admin.listOffsets(ends).all().get().size() == ends.size());
  }

  void deleteTopic(String topic) throws Exception {
    admin.deleteTopics(List.of(topic)).all().get();
    Retry.until("the topic is gone", () -> !inspection.topics().containsKey(topic));
  }

  void setConfig(String type, String name, String key, String value) throws Exception {
    ConfigResource resource = new ConfigResource(ConfigResource.Type.valueOf(type), name);
    AlterConfigOp change = new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET);
    admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
    Retry.until(
        "the broker has the new value",
        () -> {
          ConfigEntry entry =
              admin.describeConfigs(List.of(resource)).all().get().get(resource).get(key);
          return entry != null && (entry.isSensitive() || value.equals(entry.value()));
        });
  }

  void allow(JsonNode acl) throws Exception {
    ResourceType type = ResourceType.valueOf(acl.get("resource").asText());
    AclOperation operation = AclOperation.valueOf(acl.get("operation").asText());
    AclBinding binding =
        new AclBinding(
            new ResourcePattern(type, acl.get("name").asText(), PatternType.LITERAL),
            new AccessControlEntry(
                acl.get("principal").asText(), "*", operation, AclPermissionType.ALLOW));
    admin.createAcls(List.of(binding)).all().get();
    Retry.until(
        "the broker has the ACL",
        () -> !admin.describeAcls(binding.toFilter()).values().get().isEmpty());
  }

  void forceLeader(TopicPartition partition, int node) throws Exception {
    var alone = Optional.of(new NewPartitionReassignment(List.of(node)));
    admin.alterPartitionReassignments(Map.of(partition, alone)).all().get();
    Retry.until(
        "the node leads",
        () ->
            Objects.equals(inspection.leaders(partition.topic()).get(partition.partition()), node));
  }

  void moveLeaders(String topic, int node) throws Exception {
    Retry.until(
        "the node leads",
        () -> {
          Map<TopicPartition, Optional<NewPartitionReassignment>> moves = new HashMap<>();
          var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
          for (var partition : described.partitions()) {
            if (partition.leader() == null || partition.leader().id() != node) {
              var order = new ArrayList<>(List.of(node));
              partition.replicas().stream()
                  .map(Node::id)
                  .filter(id -> id != node)
                  .forEach(order::add);
              moves.put(
                  new TopicPartition(topic, partition.partition()),
                  Optional.of(new NewPartitionReassignment(order)));
            }
          }
          if (!moves.isEmpty()) {
            admin.alterPartitionReassignments(moves).all().get();
            admin.electLeaders(ElectionType.PREFERRED, moves.keySet()).partitions().get();
          }
          return moves.isEmpty();
        });
  }

  void deleteRecords(JsonNode args) throws Exception {
    RecordsToDelete before = RecordsToDelete.beforeOffset(args.get("offset").asLong());
    admin.deleteRecords(Map.of(Json.partition(args), before)).all().get();
  }

  void commit(JsonNode commits) throws Exception {
    Map<String, Map<TopicPartition, OffsetAndMetadata>> pending = new HashMap<>();
    for (JsonNode commit : commits) {
      pending
          .computeIfAbsent(commit.get("group").asText(), group -> new HashMap<>())
          .put(Json.partition(commit), new OffsetAndMetadata(commit.get("offset").asLong()));
    }
    Retry.until(
        "every commit is accepted",
        () -> {
          Map<String, KafkaFuture<Void>> sent = new HashMap<>();
          pending.forEach(
              (group, offsets) ->
                  sent.put(group, admin.alterConsumerGroupOffsets(group, offsets).all()));
          for (var result : sent.entrySet()) {
            result.getValue().get();
            pending.remove(result.getKey());
          }
          return true;
        });
  }

  void deleteGroups(List<String> groups) throws Exception {
    admin.deleteConsumerGroups(groups).all().get();
  }
}
