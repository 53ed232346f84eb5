package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;

/** A Kafka Streams application in a streams group. */
final class StreamsWorker extends Worker {
  StreamsWorker(String bootstrap, JsonNode how) {
    super(bootstrap, how);
  }

  @Override
  void work() throws InterruptedException {
    StreamsBuilder topology = new StreamsBuilder();
    topology.stream(topic, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .foreach((key, value) -> process());
    StreamsConfig config =
        new StreamsConfig(
            configs(
                Map.of(
                    "application.id",
                    group,
                    "group.protocol",
                    "streams",
                    "commit.interval.ms",
                    Long.toString(commitInterval.toMillis()))));
    try (KafkaStreams streams = new KafkaStreams(topology.build(), config)) {
      streams.setUncaughtExceptionHandler(
          error -> {
            failure = error;
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
          });
      follow(streams);
      streams.start();
      while (isRunning()) {
        follow(streams);
        Thread.sleep(POLL.toMillis());
      }
    }
  }

  private void follow(KafkaStreams streams) {
    if (takesRecords() && streams.isPaused()) {
      streams.resume();
    } else if (!takesRecords() && !streams.isPaused()) {
      streams.pause();
    }
  }
}
