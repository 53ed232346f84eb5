package kvouch.testbed;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.TopicPartition;

/** Turns the arguments of a request into Java's and Kafka's types. */
final class Json {
  static final ObjectMapper MAPPER = new ObjectMapper();

  private Json() {}

  static List<String> strings(JsonNode array) {
    return MAPPER.convertValue(array, new TypeReference<List<String>>() {});
  }

  static Map<String, String> configs(JsonNode args) {
    return MAPPER.convertValue(args.get("configs"), new TypeReference<Map<String, String>>() {});
  }

  static List<List<Integer>> assignment(JsonNode topic) {
    return MAPPER.convertValue(
        topic.get("assignment"), new TypeReference<List<List<Integer>>>() {});
  }

  static TopicPartition partition(JsonNode args) {
    return new TopicPartition(args.get("topic").asText(), args.get("partition").asInt());
  }
}
