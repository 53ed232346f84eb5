package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams application that copies topics, named with commas between, to another. */
final class StreamsCopy {
  private StreamsCopy() {}

  static AutoCloseable start(JsonNode args) {
    StreamsBuilder topology = new StreamsBuilder();
    List<String> from = List.of(args.get("from").asText().split(","));
    topology.stream(from, Consumed.with(Serdes.String(), Serdes.String()))
        .to(args.get("to").asText(), Produced.with(Serdes.String(), Serdes.String()));
    KafkaStreams streams =
        new KafkaStreams(topology.build(), new StreamsConfig(Json.configs(args)));
    streams.start();
    return streams;
  }
}
