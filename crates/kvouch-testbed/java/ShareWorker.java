package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A member of a share group, which accepts what it processes and releases the rest. */
final class ShareWorker extends Worker {
  ShareWorker(String bootstrap, JsonNode how) {
    super(bootstrap, how);
  }

  @Override
  void work() throws InterruptedException {
    Map<String, Object> configs =
        configs(Map.of("group.id", group, "share.acknowledgement.mode", "explicit"));
    try (var consumer =
        new KafkaShareConsumer<>(
            configs, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.subscribe(List.of(topic));
      // The first poll joins the group. This client has no pause, but stays a member without polls.
      for (boolean first = true; isRunning(); first = false) {
        if (!first && !takesRecords()) {
          Thread.sleep(POLL.toMillis());
          continue;
        }
        for (var record : consumer.poll(POLL)) {
          boolean taken = takesRecords();
          if (taken) {
            process();
          }
          consumer.acknowledge(record, taken ? AcknowledgeType.ACCEPT : AcknowledgeType.RELEASE);
        }
        consumer.commitSync();
      }
    }
  }
}
