package kvouch.audit;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the audited client's settings mean for its receipts. */
final class Settings {
  private static final Logger LOG = LoggerFactory.getLogger(Settings.class);

  private static final String RECEIPTS = "kvouch.receipts.";
  private static final int DEFAULT_MS = 15_000;
  private static final String[] INHERITED = {
    "bootstrap.servers", "client.dns.lookup", "security.", "ssl.", "sasl.", "config.providers"
  };

  /** What holds no credential, and so may go to another cluster. */
  private static final String[] HARMLESS = {
    "client.dns.lookup",
    "security.",
    "sasl.mechanism",
    "ssl.truststore.",
    "ssl.protocol",
    "ssl.enabled.protocols",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
    "config.providers"
  };

  private static final String[] FORBIDDEN = {
    "topic", "interceptor.classes", "transactional.id", "key.serializer", "value.serializer"
  };

  private final Map<String, ?> client;

  Settings(Map<String, ?> client) {
    this.client = client;
  }

  String receiptsTopic() {
    return text(RECEIPTS + "topic", "_kvouch-receipts");
  }

  boolean hasGroup() {
    return !text("group.id", "").isEmpty();
  }

  /** Also true of an instance that was given to the client's constructor. */
  boolean namesClass(String key, Class<?> type) {
    return client.get(key) == type || text(key, "").equals(type.getName());
  }

  Identity identity(int role, long nowMs) {
    Identity identity = new Identity();
    UUID random = UUID.randomUUID();
    identity.session =
        ByteBuffer.allocate(16)
            .putLong(random.getMostSignificantBits())
            .putLong(random.getLeastSignificantBits())
            .array();
    identity.role = role;
    identity.clientId = text("client.id", "");
    identity.startedAt = nowMs;
    identity.intervalMs = millis("kvouch.interval.ms");
    identity.windowMs = millis("kvouch.window.ms");
    if (role == Identity.CONSUMER) {
      identity.groupId = text("group.id", "");
      identity.readCommitted = text("isolation.level", "").equalsIgnoreCase("read_committed");
      identity.startsAtLatest = text("auto.offset.reset", "latest").equalsIgnoreCase("latest");
    } else {
      identity.transactional = !text("transactional.id", "").isEmpty();
      identity.idempotent = identity.transactional || isIdempotent();
    }
    return identity;
  }

  Map<String, Object> receiptsProducer(byte[] session) {
    Map<String, Object> producer = new HashMap<>();
    producer.put("acks", "all");
    // Readers count a repeated receipt once, so this would only cost a round trip and a permission.
    producer.put("enable.idempotence", "false");
    producer.put("max.in.flight.requests.per.connection", "1");
    producer.put("linger.ms", "0");
    producer.put("buffer.memory", "2097152");
    producer.put("max.block.ms", "15000");
    // A missing topic is asked for, and logged, this often.
    producer.put("retry.backoff.ms", "250");
    Set<String> servers = servers(RECEIPTS + "bootstrap.servers");
    boolean isElsewhere = !servers("bootstrap.servers").containsAll(servers);
    for (String key : client.keySet()) {
      if (Stream.of(isElsewhere ? HARMLESS : INHERITED).anyMatch(key::startsWith)) {
        producer.put(key, client.get(key));
      }
    }
    // SASL would find the application's login in the JVM's own JAAS file.
    if (isElsewhere
        && client.keySet().stream().noneMatch(key -> key.startsWith(RECEIPTS + "sasl."))) {
      producer.computeIfPresent(
          "security.protocol", (key, name) -> name.toString().replaceFirst("(?i)SASL_", ""));
    }
    for (String key : client.keySet()) {
      if (key.startsWith(RECEIPTS)) {
        producer.put(key.substring(RECEIPTS.length()), client.get(key));
      }
    }
    Stream.of(FORBIDDEN).forEach(producer::remove);
    // JMX names must be unique, and one setting may reach many clients, as in Streams.
    String suffix = String.format("-%08x", ByteBuffer.wrap(session).getInt());
    producer.put("client.id", text(RECEIPTS + "client.id", "kvouch-receipts") + suffix);
    return producer;
  }

  /** The setting may be a text or a list. */
  private Set<String> servers(String key) {
    return Stream.of(text(key, "").split("[\\[\\],\\s]+"))
        .filter(one -> !one.isEmpty())
        .collect(Collectors.toSet());
  }

  /** An interceptor is given the settings as they were typed, so this repeats Kafka's rule. */
  private boolean isIdempotent() {
    String key = "enable.idempotence";
    String byDefault = String.valueOf(ProducerConfig.configDef().defaultValues().get(key));
    return Boolean.parseBoolean(text(key, byDefault))
        && text("acks", "all").matches("(?i)all|-1")
        && !text("retries", "").equals("0")
        && text("max.in.flight.requests.per.connection", "5").matches("[1-5]");
  }

  private int millis(String key) {
    String text = text(key, String.valueOf(DEFAULT_MS));
    if (text.matches("0*[1-9][0-9]{0,8}")) {
      return Integer.parseInt(text);
    }
    LOG.warn("{} is '{}', not a number from 1 to 999999999; using {}", key, text, DEFAULT_MS);
    return DEFAULT_MS;
  }

  private String text(String key, String byDefault) {
    Object value = client.get(key);
    String text = value == null ? "" : value.toString().trim();
    return text.isEmpty() ? byDefault : text;
  }
}
