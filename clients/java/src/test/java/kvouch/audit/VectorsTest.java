package kvouch.audit;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.junit.Test;

public class VectorsTest {
  @Test
  public void hashesMatch() throws IOException {
    for (JsonElement element : read("hashes.json").getAsJsonObject().getAsJsonArray("records")) {
      JsonObject record = element.getAsJsonObject();
      byte[] value = bytes(record, "value");
      long place =
          Checksums.place(number(record, "offset"), small(record, "key_size"), size(value));
      long position = Checksums.position(place, number(record, "timestamp"));
      long content = Checksums.content(place, Checksums.crc(value));
      assertEquals(
          text(record, "place") + text(record, "position") + text(record, "content"),
          String.format("%016x%016x%016x", place, position, content));
    }
  }

  @Test
  public void bucketsMatch() throws IOException {
    for (JsonElement element : read("hashes.json").getAsJsonObject().getAsJsonArray("buckets")) {
      JsonArray pair = element.getAsJsonArray();
      assertEquals(pair.get(1).getAsInt(), Histogram.bucket(pair.get(0).getAsLong()));
    }
  }

  @Test
  public void receiptsMatch() throws IOException {
    for (JsonElement element : read("receipts.json").getAsJsonArray()) {
      JsonObject vector = element.getAsJsonObject();
      JsonObject envelope = vector.getAsJsonObject("envelope");
      Identity identity = identity(envelope);
      Receipt receipt =
          new Receipt(
              small(envelope, "kind"),
              number(envelope, "sequence"),
              number(envelope, "covers_from"),
              number(envelope, "covers_until"),
              number(envelope, "unrecorded"),
              ledger(vector, identity));
      assertArrayEquals(
          text(vector, "name"),
          bytes(vector, "hex"),
          receipt.encode(
              identity, text(envelope, "cluster_id"), number(envelope, "dropped_receipts")));
    }
  }

  private static Ledger ledger(JsonObject vector, Identity identity) {
    Ledger ledger = new Ledger(identity.windowMs);
    for (JsonElement element : vector.getAsJsonArray("records")) {
      JsonObject record = element.getAsJsonObject();
      byte[] value = bytes(record, "value");
      ledger.select(text(record, "topic"), small(record, "partition"));
      ledger.add(
          number(record, "offset"),
          number(record, "timestamp"),
          small(record, "key_size"),
          size(value),
          vector.get("with_content").getAsBoolean() ? Checksums.crc(value) : Checksums.UNSEEN,
          number(record, "received_at"));
    }
    for (JsonElement element : vector.getAsJsonArray("commits")) {
      JsonObject commit = element.getAsJsonObject();
      ledger.commit(text(commit, "topic"), small(commit, "partition"), number(commit, "offset"));
    }
    return ledger;
  }

  private static Identity identity(JsonObject envelope) {
    Identity identity = new Identity();
    identity.session = bytes(envelope, "session");
    identity.role = small(envelope, "role");
    identity.clientId = text(envelope, "client_id");
    identity.groupId = text(envelope, "group_id");
    identity.startedAt = number(envelope, "started_at");
    identity.intervalMs = small(envelope, "interval_ms");
    identity.windowMs = small(envelope, "window_ms");
    identity.readCommitted = envelope.get("read_committed").getAsBoolean();
    identity.startsAtLatest = envelope.get("starts_at_latest").getAsBoolean();
    identity.idempotent = envelope.get("idempotent").getAsBoolean();
    identity.transactional = envelope.get("transactional").getAsBoolean();
    return identity;
  }

  private static JsonElement read(String name) throws IOException {
    try (Reader reader = Files.newBufferedReader(Paths.get("..", "vectors", name))) {
      return JsonParser.parseReader(reader);
    }
  }

  private static byte[] bytes(JsonObject object, String key) {
    if (object.get(key).isJsonNull()) {
      return null;
    }
    String hex = text(object, key);
    byte[] bytes = new byte[hex.length() / 2];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) Integer.parseInt(hex.substring(2 * i, 2 * i + 2), 16);
    }
    return bytes;
  }

  private static int size(byte[] value) {
    return value == null ? -1 : value.length;
  }

  private static String text(JsonObject object, String key) {
    return object.get(key).getAsString();
  }

  private static long number(JsonObject object, String key) {
    return object.get(key).getAsLong();
  }

  private static int small(JsonObject object, String key) {
    return object.get(key).getAsInt();
  }
}
