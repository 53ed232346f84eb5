package kvouch.recovery;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * What became of one record, in the form that {@code kvouch recovery ingest} reads.
 *
 * <pre>{@code
 * log.info(Decision.of(record, runId, group, Outcome.APPLIED).reason("rebuilt").toLogLine());
 * }</pre>
 *
 * <p>It is immutable: each optional field gives a copy, and null leaves the field out. A record's
 * key, value and headers are never read.
 */
public final class Decision {
  private static final String MARKER = "kafka_recovery_decision=";

  /** kvouch keeps no more, and a whole stack trace could make the line too long to be read. */
  private static final int LONGEST_REASON = 256;

  /** Each value is JSON. */
  private final Map<String, String> fields;

  private Decision(Map<String, String> fields) {
    this.fields = fields;
  }

  /** A decision on a consumed record, made now. */
  public static Decision of(
      ConsumerRecord<?, ?> record, String runId, String group, Outcome outcome) {
    return of(record.topic(), record.partition(), record.offset(), runId, group, outcome);
  }

  /**
   * A decision on the record at this position, made now.
   *
   * @throws IllegalArgumentException if a name is null or blank, or a number is negative
   */
  public static Decision of(
      String topic, int partition, long offset, String runId, String group, Outcome outcome) {
    Map<String, String> fields = new LinkedHashMap<>();
    fields.put("recoveryRunId", required("runId", runId));
    fields.put("consumerGroup", required("group", group));
    fields.put("topic", required("topic", topic));
    fields.put("partition", whole("partition", partition));
    fields.put("offset", whole("offset", offset));
    fields.put("outcome", quoted(Objects.requireNonNull(outcome, "outcome").name()));
    return new Decision(fields).decidedAt(Instant.now());
  }

  /** In place of now. It is kept to the millisecond. */
  public Decision decidedAt(Instant instant) {
    return with("decidedAt", instant == null ? null : instant.truncatedTo(ChronoUnit.MILLIS));
  }

  /** Tells apart two tries that end alike in one millisecond. */
  public Decision attempt(int attempt) {
    return withJson("attempt", whole("attempt", attempt));
  }

  /** A short code, never the record's content. It is cut to 256 characters. */
  public Decision reason(String reason) {
    boolean isLong = reason != null && reason.codePointCount(0, reason.length()) > LONGEST_REASON;
    return with(
        "reason",
        isLong ? reason.substring(0, reason.offsetByCodePoints(0, LONGEST_REASON)) : reason);
  }

  /** Who will deal with a failed or quarantined record. */
  public Decision owner(String owner) {
    return with("owner", owner);
  }

  /** Finds the cohort's record where this one is a copy on another topic. */
  public Decision eventId(String eventId) {
    return with("eventId", eventId);
  }

  public Decision eventType(String eventType) {
    return with("eventType", eventType);
  }

  /** A hash that the application has made, never the key itself. */
  public Decision businessKeyHash(String hash) {
    return with("businessKeyHash", hash);
  }

  public Decision schemaVersion(String version) {
    return with("schemaVersion", version);
  }

  /** One line of ASCII, without a line break at its end. */
  public String toJson() {
    StringJoiner json = new StringJoiner(",", "{", "}");
    fields.forEach((name, value) -> json.add('"' + name + "\":" + value));
    return json.toString();
  }

  /** The JSON after the marker by which kvouch finds it in an application's log. */
  public String toLogLine() {
    return MARKER + toJson();
  }

  @Override
  public String toString() {
    return toLogLine();
  }

  private Decision with(String name, Object text) {
    return withJson(name, text == null ? null : quoted(text.toString()));
  }

  private Decision withJson(String name, String json) {
    Map<String, String> copy = new LinkedHashMap<>(fields);
    copy.compute(name, (key, before) -> json);
    return new Decision(copy);
  }

  private static String required(String name, String text) {
    if (text == null || text.trim().isEmpty()) {
      throw new IllegalArgumentException("a decision's " + name + " must not be blank");
    }
    return quoted(text);
  }

  private static String whole(String name, long number) {
    if (number < 0) {
      throw new IllegalArgumentException("a decision's " + name + " must not be negative");
    }
    return Long.toString(number);
  }

  /** Only printable ASCII is left as it is, so no log's encoding or idea of a line can spoil it. */
  private static String quoted(String text) {
    StringBuilder json = new StringBuilder("\"");
    for (int point : text.codePoints().toArray()) {
      if (point == '"' || point == '\\') {
        json.append('\\').append((char) point);
      } else if (point >= ' ' && point <= '~') {
        json.append((char) point);
      } else {
        // Half a surrogate pair is not Unicode, and would have the whole line rejected.
        boolean isHalf = Character.getType(point) == Character.SURROGATE;
        for (char unit : Character.toChars(isHalf ? 0xfffd : point)) {
          json.append(String.format("\\u%04x", (int) unit));
        }
      }
    }
    return json.append('"').toString();
  }
}
