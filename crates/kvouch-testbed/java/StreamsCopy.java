package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams application that copies one topic to another. */
final class StreamsCopy {
  private StreamsCopy() {}

  static AutoCloseable start(JsonNode args) {
    StreamsBuilder topology = new StreamsBuilder();
    topology.stream(args.get("from").asText(), Consumed.with(Serdes.String(), Serdes.String()))
        .to(args.get("to").asText(), Produced.with(Serdes.String(), Serdes.String()));
    KafkaStreams streams =
        new KafkaStreams(topology.build(), new StreamsConfig(Json.configs(args)));
    streams.start();
    return streams;
  }
}
