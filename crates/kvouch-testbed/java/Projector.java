package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A member that applies movements to a stock, and logs a decision for each that was replayed. */
final class Projector extends Worker {
  private final Stock stock;
  private final List<String> topics = new ArrayList<>();
  private final String decisionTopic;

  Projector(JsonNode how, Stock stock) {
    super(null, how);
    this.stock = stock;
    topics.add(topic);
    if (how.hasNonNull("repairs")) {
      topics.add(how.at("/repairs/topic").asText());
    }
    decisionTopic = how.at("/repairs/decision_topic").asText();
  }

  @Override
  void work() throws IOException {
    Map<String, Object> configs =
        configs(
            Map.of(
                "group.id", group,
                "enable.auto.commit", "false",
                "auto.offset.reset", "earliest",
                "heartbeat.interval.ms", "500",
                // Small polls and fetches keep a slow member committing on all its partitions.
                "max.poll.records", "10",
                "max.partition.fetch.bytes", "2048"));
    Map<String, Object> logConfigs =
        Map.of(
            "bootstrap.servers",
            configs.get("bootstrap.servers"),
            "max.in.flight.requests.per.connection",
            "1");
    try (var consumer =
            new KafkaConsumer<>(configs, new StringDeserializer(), new StringDeserializer());
        var log = new KafkaProducer<>(logConfigs, new StringSerializer(), new StringSerializer())) {
      consumer.subscribe(topics);
      while (isRunning()) {
        var records = consumer.poll(POLL);
        partitions = consumer.assignment().stream().map(TopicPartition::partition).toList();
        if (records.isEmpty()) {
          continue;
        }
        // A decision follows the effect that it tells of.
        for (String decision : apply(records)) {
          log.send(new ProducerRecord<>(decisionTopic, decision));
        }
        try {
          consumer.commitSync();
        } catch (RebalanceInProgressException rebalancing) {
          // The next owner gets these records again, and the stock knows them by their ids.
        }
      }
    }
  }

  /** Returns the decisions, once the stock is saved. */
  private List<String> apply(Iterable<ConsumerRecord<String, String>> records) throws IOException {
    List<String> decisions = new ArrayList<>();
    for (var record : records) {
      process();
      Movement movement = Json.MAPPER.readValue(record.value(), Movement.class);
      Header run = record.headers().lastHeader("kvouch-run");
      if (!stock.isNew(movement)) {
        continue;
      }
      if (run == null) {
        stock.add(movement.sku(), movement.change());
      } else {
        stock.repair(movement);
        decisions.add(decision(new String(run.value(), StandardCharsets.UTF_8), record, movement));
      }
    }
    stock.save();
    return decisions;
  }

  private String decision(String run, ConsumerRecord<?, ?> record, Movement movement) {
    return Json.MAPPER
        .createObjectNode()
        .put("recoveryRunId", run)
        .put("consumerGroup", group)
        .put("topic", record.topic())
        .put("partition", record.partition())
        .put("offset", record.offset())
        .put("eventId", movement.id())
        .put("outcome", "APPLIED")
        .put("decidedAt", Instant.now().toString())
        .toString();
  }
}
