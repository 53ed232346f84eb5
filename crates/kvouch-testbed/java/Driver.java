package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;

/** Answers requests, one line of JSON each, with Kafka's own clients. It ends when stdin does. */
public final class Driver {
  private final String bootstrap;
  private final Inspection inspection;
  private final Administration administration;
  private final Producers producers;
  private final Consumers consumers;

  private Driver(String bootstrap) {
    this.bootstrap = bootstrap;
    Admin admin =
        Admin.create(
            Map.of(
                "bootstrap.servers",
                bootstrap,
                "reconnect.backoff.max.ms",
                "200",
                "default.api.timeout.ms",
                "120000"));
    inspection = new Inspection(bootstrap, admin);
    administration = new Administration(admin, inspection);
    producers = new Producers(bootstrap, inspection);
    consumers = new Consumers(bootstrap, administration);
  }

  /** Takes the bootstrap address. */
  public static void main(String[] args) throws IOException {
    Requests.serve(new Driver(args[0])::run);
  }

  private Object run(String op, JsonNode args) throws Exception {
    return switch (op) {
      case "live_nodes" -> inspection.liveNodes();
      case "topics" -> inspection.topics();
      case "leaders" -> inspection.leaders(args.asText());
      case "offsets" -> inspection.offsets(args.asText());
      case "groups" -> inspection.groups();
      case "commits" -> inspection.commits(args.asText());
      case "share_offsets" -> inspection.shareOffsets(args);
      case "read" -> inspection.read(Json.partition(args));
      case "start_steady" -> producers.startSteady(args);
      case "start_consumer" -> consumers.start(args);
      case "consumer_status" -> consumers.get(args).status();
      default -> {
        change(op, args);
        yield null;
      }
    };
  }

  private void change(String op, JsonNode args) throws Exception {
    switch (op) {
      case "create_topics" -> administration.createTopics(args);
      case "delete_topic" -> administration.deleteTopic(args.asText());
      case "set_config" ->
          administration.setConfig(
              args.get("resource").asText(),
              args.get("name").asText(),
              args.get("key").asText(),
              args.get("value").asText());
      case "allow" -> administration.allow(args);
      case "force_leader" ->
          administration.forceLeader(Json.partition(args), args.get("node").asInt());
      case "move_leaders" ->
          administration.moveLeaders(args.get("topic").asText(), args.get("node").asInt());
      case "delete_records" -> administration.deleteRecords(args);
      case "commit" -> administration.commit(args);
      case "delete_groups" -> administration.deleteGroups(Json.strings(args));
      case "produce" -> producers.produce(args);
      case "write_events" -> Events.write(bootstrap, args);
      case "stop_steady" -> producers.stopSteady(args.asLong());
      case "begin" -> producers.begin(args.asText());
      case "produce_in" -> producers.produceIn(args.get("id").asText(), args.get("what"));
      case "end" -> producers.end(args.get("id").asText(), args.get("commit").asBoolean());
      case "pause_consumer" ->
          consumers.get(args.get("handle")).setPaused(args.get("paused").asBoolean());
      case "set_rate" ->
          consumers.get(args.get("handle")).pace.setRate(args.get("rate").asDouble());
      case "stop_consumer" -> consumers.stop(args.asLong());
      default -> throw new IllegalArgumentException("no such operation: " + op);
    }
  }
}
