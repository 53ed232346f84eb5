import java.nio.file.Files;
import java.nio.file.Path;
import kvouch.recovery.Decision;
import kvouch.recovery.Outcome;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Takes a topic and a file with a reason. Prints each outcome for one offset, from 0. */
public final class Decide {
  public static void main(String[] args) throws Exception {
    String reason = Files.readString(Path.of(args[1])) + '\ud83d';
    for (Outcome outcome : Outcome.values()) {
      int offset = outcome.ordinal();
      var record = new ConsumerRecord<>(args[0], 0, offset, "secret-key", "secret-value");
      Decision decision =
          Decision.of(record, "run", "sink", outcome)
              .attempt(2)
              .reason(reason)
              .owner("logistics")
              .eventId("e-" + offset)
              .eventType("Moved")
              .businessKeyHash("17be")
              .schemaVersion("v2");
      System.out.println(offset % 2 == 0 ? decision.toJson() : "INFO " + decision.toLogLine());
    }
  }
}
