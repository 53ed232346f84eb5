package kvouch.testbed;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.common.errors.RetriableException;

/** Waits for a change to spread: Kafka acknowledges many before every broker knows of them. */
final class Retry {
  private static final Duration PATIENCE = Duration.ofSeconds(150);

  private Retry() {}

  /** Asks again while the answer is false, or is an error that Kafka calls retriable. */
  static void until(String what, Callable<Boolean> holds) throws Exception {
    Instant deadline = Instant.now().plus(PATIENCE);
    Throwable lastRefusal = null;
    while (Instant.now().isBefore(deadline)) {
      try {
        if (holds.call()) {
          return;
        }
      } catch (ExecutionException failure) {
        if (!(failure.getCause() instanceof RetriableException)) {
          throw failure;
        }
        lastRefusal = failure.getCause();
      }
      Thread.sleep(25);
    }
    throw new TimeoutException("gave up waiting until " + what + "; last refusal: " + lastRefusal);
  }
}
