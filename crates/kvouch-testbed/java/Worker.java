package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;

/** What every kind of consumer shares: a thread, a pace, a count, and a way to be paused. */
abstract class Worker {
  static final Duration POLL = Duration.ofMillis(50);

  final String group;
  final String topic;
  final Duration commitInterval;
  final Pace pace;
  volatile List<Integer> partitions = List.of();
  volatile String memberId;
  volatile Throwable failure;

  private final Map<String, String> overrides;
  private final long stuckAfter;
  private final AtomicLong consumed = new AtomicLong();
  private Thread thread;
  private volatile boolean paused;
  private volatile boolean running = true;

  Worker(String bootstrap, JsonNode how) {
    group = how.get("group").asText();
    topic = how.get("topic").asText();
    commitInterval = Duration.ofMillis(how.get("commit_interval_ms").asLong());
    pace = new Pace(how.get("rate").asDouble(0));
    paused = how.get("paused").asBoolean();
    stuckAfter = how.get("stuck_after").asLong(Long.MAX_VALUE);
    overrides = Json.configs(how);
    overrides.putIfAbsent("bootstrap.servers", bootstrap);
  }

  /** Consumes for as long as {@link #isRunning} holds. */
  abstract void work() throws Exception;

  final void start() {
    thread =
        new Thread(
            () -> {
              try {
                work();
              } catch (Exception error) {
                failure = error;
              }
            });
    thread.start();
  }

  final void stop() throws InterruptedException {
    running = false;
    thread.join();
  }

  final void setPaused(boolean paused) {
    this.paused = paused;
  }

  final boolean isRunning() {
    return running;
  }

  final boolean takesRecords() {
    return running && !paused && consumed.get() < stuckAfter;
  }

  final void process() {
    pace.step();
    consumed.incrementAndGet();
  }

  /** The settings of one kind of client, under those that the caller asked for. */
  final Map<String, Object> configs(Map<String, String> defaults) {
    Map<String, Object> configs = new HashMap<>(defaults);
    configs.putAll(overrides);
    return configs;
  }

  final JsonNode status() {
    if (failure != null) {
      throw new IllegalStateException("the consumer failed", failure);
    }
    return Json.MAPPER
        .createObjectNode()
        .put("consumed", consumed.get())
        .put("member_id", memberId)
        .set("partitions", Json.MAPPER.valueToTree(partitions));
  }
}
