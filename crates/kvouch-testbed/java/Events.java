package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Writes millions of JSON events quickly. They all differ, and are the same on every call. */
final class Events {
  private static final String START =
      "{\"id\":1000000000,\"user\":\"u000000\",\"cents\":10000,\"status\":\"ok\",\"note\":\"";
  private static final int ID_END = START.indexOf(",\"user");
  private static final int USER_END = START.indexOf("\",\"cents");
  private static final int CENTS_END = START.indexOf(",\"status");
  private static final byte[] END = ascii("\"}");
  private static final String[] WORDS =
      ("order payment shipped invoice customer refund pending express warehouse delivery account"
              + " approved discount returned tracking received")
          .split(" ");

  private final SplittableRandom random = new SplittableRandom(1);
  private final byte[] template;
  private final byte[] prose;

  private Events(int size) {
    if (size < START.length() + END.length) {
      throw new IllegalArgumentException("an event does not fit in " + size + " bytes");
    }
    template = Arrays.copyOf(ascii(START), size);
    System.arraycopy(END, 0, template, size - END.length, END.length);
    StringBuilder words = new StringBuilder();
    while (words.length() < size + (1 << 20)) {
      words.append(WORDS[random.nextInt(WORDS.length)]).append(' ');
    }
    prose = ascii(words.toString());
  }

  static void write(String bootstrap, JsonNode what) throws Exception {
    String topic = what.get("topic").asText();
    long count = what.get("count").asLong();
    int lanes = what.get("lanes").asInt();
    long first = what.get("first_timestamp_ms").asLong();
    long span = what.get("span_ms").asLong();
    boolean hasHeaders = what.get("has_headers").asBoolean();
    Events events = new Events(what.get("value_bytes").asInt());
    AtomicReference<Exception> failure = new AtomicReference<>();
    Callback noteFailure =
        (written, error) -> {
          if (error != null) {
            failure.compareAndSet(null, error);
          }
        };
    try (var producer = open(bootstrap, what.get("compression").asText())) {
      int partitions = producer.partitionsFor(topic).size();
      for (long index = 0; index < count && failure.get() == null; index++) {
        int partition = (int) (index % lanes) % partitions;
        long timestamp = first + index * span / count;
        var record =
            new ProducerRecord<byte[], byte[]>(
                topic, partition, timestamp, null, events.next(index));
        if (hasHeaders) {
          record.headers().add("event-type", ascii(WORDS[(int) (index % WORDS.length)]));
          record.headers().add("tenant", ascii("t" + index % 100));
          record.headers().add("event-id", ascii("e-" + (1_000_000_000 + index)));
        }
        producer.send(record, noteFailure);
      }
    }
    if (failure.get() != null) {
      throw failure.get();
    }
  }

  private static KafkaProducer<byte[], byte[]> open(String bootstrap, String compression) {
    Map<String, Object> configs = new HashMap<>();
    configs.put("bootstrap.servers", bootstrap);
    configs.put("compression.type", compression);
    configs.put("linger.ms", "60000");
    configs.put("batch.size", "131072");
    configs.put("max.request.size", "4194304");
    // Batches without sequence numbers can be appended again. One request at a time keeps order.
    configs.put("enable.idempotence", "false");
    configs.put("max.in.flight.requests.per.connection", "1");
    return new KafkaProducer<>(configs, new ByteArraySerializer(), new ByteArraySerializer());
  }

  private byte[] next(long index) {
    byte[] event = template.clone();
    putDigits(event, ID_END, index);
    putDigits(event, USER_END, random.nextInt(1_000_000));
    putDigits(event, CENTS_END, random.nextInt(10_000));
    int note = event.length - START.length() - END.length;
    System.arraycopy(prose, random.nextInt(prose.length - note), event, START.length(), note);
    return event;
  }

  private static void putDigits(byte[] text, int end, long number) {
    for (int at = end - 1; number > 0; at--, number /= 10) {
      text[at] += (byte) (number % 10);
    }
  }

  private static byte[] ascii(String text) {
    return text.getBytes(StandardCharsets.US_ASCII);
  }
}
