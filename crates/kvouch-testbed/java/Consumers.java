package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** Starts consumers of each kind, and finds them again by handle. */
final class Consumers {
  private final String bootstrap;
  private final Administration administration;
  private final Map<Long, Worker> workers = new ConcurrentHashMap<>();
  private final AtomicLong handles = new AtomicLong();

  Consumers(String bootstrap, Administration administration) {
    this.bootstrap = bootstrap;
    this.administration = administration;
  }

  long start(JsonNode how) throws Exception {
    Worker worker =
        switch (how.get("kind").asText()) {
          case "share" -> {
            // Where a share group starts is a setting of the group, not of its clients.
            administration.setConfig(
                "GROUP", how.get("group").asText(), "share.auto.offset.reset", "earliest");
            yield new ShareWorker(bootstrap, how);
          }
          case "streams" -> new StreamsWorker(bootstrap, how);
          default -> new PlainWorker(bootstrap, how);
        };
    worker.start();
    long handle = handles.incrementAndGet();
    workers.put(handle, worker);
    return handle;
  }

  Worker get(JsonNode handle) {
    return workers.get(handle.asLong());
  }

  void stop(long handle) throws InterruptedException {
    workers.remove(handle).stop();
  }
}
