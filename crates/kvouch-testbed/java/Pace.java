package kvouch.testbed;

import java.util.concurrent.TimeUnit;

/** Holds a loop to a number of records a second. */
final class Pace {
  /** A hiccup up to this long is made up for. A longer gap was idleness, and earns no burst. */
  private static final long CATCH_UP_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

  /** Shorter sleeps are too inexact, so they add up until they are worth taking. */
  private static final long SHORTEST_SLEEP_NANOS = TimeUnit.MILLISECONDS.toNanos(2);

  private volatile long nanosPerRecord;
  private long due = System.nanoTime();

  /** A rate of 0 means no limit. */
  Pace(double perSecond) {
    setRate(perSecond);
  }

  void setRate(double perSecond) {
    nanosPerRecord = perSecond > 0 ? (long) (1e9 / perSecond) : 0;
  }

  /** Spends the time that one record takes. */
  void step() {
    long now = System.nanoTime();
    due = (now - due > CATCH_UP_NANOS ? now : due) + nanosPerRecord;
    if (due - now > SHORTEST_SLEEP_NANOS) {
      try {
        TimeUnit.NANOSECONDS.sleep(due - now);
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }
}
