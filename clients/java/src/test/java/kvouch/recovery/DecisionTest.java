package kvouch.recovery;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.google.gson.JsonParser;
import java.time.Instant;
import java.util.Collections;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.junit.Test;

public class DecisionTest {
  private static final ConsumerRecord<String, String> RECORD =
      new ConsumerRecord<>("stock", 3, 5_000_000_000L, "secret-key", "secret-value");
  private static final String REQUIRED =
      "{\"recoveryRunId\":\"run\",\"consumerGroup\":\"sink\",\"topic\":\"stock\",\"partition\":3,"
          + "\"offset\":5000000000,\"outcome\":\"QUARANTINED\"";

  private static Decision decision() {
    return Decision.of(RECORD, "run", "sink", Outcome.QUARANTINED);
  }

  private static String field(Decision decision, String name) {
    return JsonParser.parseString(decision.toJson()).getAsJsonObject().get(name).getAsString();
  }

  @Test
  public void everyFieldHasItsNameInTheSchema() {
    Decision decision =
        decision()
            .decidedAt(Instant.parse("2026-11-03T21:04:15.123456Z"))
            .attempt(2)
            .reason("site_closed")
            .owner("logistics")
            .eventId("mv-1")
            .eventType("Shipped")
            .businessKeyHash("17be")
            .schemaVersion("v2");
    String json =
        REQUIRED
            + ",\"decidedAt\":\"2026-11-03T21:04:15.123Z\",\"attempt\":2,\"reason\":\"site_closed\","
            + "\"owner\":\"logistics\",\"eventId\":\"mv-1\",\"eventType\":\"Shipped\","
            + "\"businessKeyHash\":\"17be\",\"schemaVersion\":\"v2\"}";
    assertEquals(json, decision.toJson());
    assertEquals("kafka_recovery_decision=" + json, decision.toLogLine());
  }

  @Test
  public void nullLeavesAFieldOutOfACopy() {
    Decision owned = decision().owner("logistics");
    assertEquals(REQUIRED + "}", owned.owner(null).reason(null).decidedAt(null).toJson());
    assertEquals("logistics", field(owned, "owner"));
  }

  @Test
  public void itIsDatedWhenItIsMade() {
    Instant before = Instant.now().minusMillis(1);
    Instant decided = Instant.parse(field(decision(), "decidedAt"));
    assertTrue(decided.isAfter(before));
    assertFalse(decided.isAfter(Instant.now()));
  }

  @Test
  public void anyTextComesBackFromOneLineOfAscii() {
    StringBuilder text = new StringBuilder("\",\"outcome\":\"APPLIED");
    for (int point = 0; point < 0x2100; point++) {
      text.appendCodePoint(point);
    }
    Decision decision = decision().owner(text.appendCodePoint(0x1f4e6).toString());
    assertTrue(decision.toLogLine().chars().allMatch(unit -> unit >= ' ' && unit <= '~'));
    assertEquals(text.toString(), field(decision, "owner"));
    assertEquals("QUARANTINED", field(decision, "outcome"));
  }

  @Test
  public void halfASurrogatePairIsReplaced() {
    assertEquals("\ufffda\ufffd", field(decision().owner("\udce6a\ud83d"), "owner"));
  }

  @Test
  public void aLongReasonIsCutBetweenCharacters() {
    String parcels = String.join("", Collections.nCopies(255, "\ud83d\udce6"));
    assertEquals("a" + parcels, field(decision().reason("a" + parcels + parcels), "reason"));
  }

  @Test
  public void whatNamesNoRunOrRecordIsRefused() {
    Class<IllegalArgumentException> refusal = IllegalArgumentException.class;
    assertThrows(refusal, () -> Decision.of(RECORD, " ", "sink", Outcome.APPLIED));
    assertThrows(refusal, () -> Decision.of(RECORD, "run", null, Outcome.APPLIED));
    assertThrows(refusal, () -> Decision.of("stock", -1, 0, "run", "sink", Outcome.APPLIED));
    assertThrows(refusal, () -> Decision.of("stock", 0, -1, "run", "sink", Outcome.APPLIED));
    assertThrows(refusal, () -> decision().attempt(-1));
  }
}
