package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.utils.AppInfoParser;

/**
 * A user's application: clients that take one step on each request, and tell what they sent and
 * received. It keeps to what kafka-clients 3 and 4 have in common.
 */
public final class Application {
  private static final Duration POLL = Duration.ofMillis(50);
  private static final Duration PATIENCE = Duration.ofSeconds(150);

  private final Map<Long, AutoCloseable> clients = new ConcurrentHashMap<>();
  private final Map<Long, Worker> workers = new ConcurrentHashMap<>();
  private final Map<Path, Stock> stocks = new ConcurrentHashMap<>();
  private final AtomicLong handles = new AtomicLong();

  private Application() {}

  /** Takes no arguments. */
  public static void main(String[] args) throws IOException {
    Requests.serve(new Application()::run);
  }

  private Object run(String op, JsonNode args) throws Exception {
    return switch (op) {
      case "version" -> AppInfoParser.getVersion();
      case "open_producer" -> keep(openProducer(args));
      case "open_consumer" -> keep(openConsumer(args));
      case "open_streams" -> keep(StreamsCopy.start(args));
      case "open_warehouse" -> start(new Warehouse(args, stock(args)));
      case "open_projector" -> start(new Projector(args, stock(args)));
      case "status" -> worker(args).status();
      case "send" -> send(producer(args), args.get("what"));
      case "take" -> take(consumer(args), args.get("count").asInt());
      case "poll" -> poll(consumer(args));
      case "positions" -> positions(consumer(args));
      default -> {
        change(op, args);
        yield null;
      }
    };
  }

  private void change(String op, JsonNode args) throws Exception {
    switch (op) {
      case "begin" -> producer(args).beginTransaction();
      case "commit_transaction" -> producer(args).commitTransaction();
      case "abort_transaction" -> producer(args).abortTransaction();
      case "seek" -> consumer(args).seek(Json.partition(args), args.get("offset").asLong());
      case "commit" -> consumer(args).commitSync();
      case "set_rate" -> worker(args).pace.setRate(args.get("rate").asDouble());
      case "mend" -> stock(args).mend();
      case "stop" -> workers.remove(args.get("handle").asLong()).stop();
      case "close" -> clients.remove(args.get("handle").asLong()).close();
      default -> throw new IllegalArgumentException("no such operation: " + op);
    }
  }

  private long keep(AutoCloseable client) {
    long handle = handles.incrementAndGet();
    clients.put(handle, client);
    return handle;
  }

  private long start(Worker worker) {
    long handle = handles.incrementAndGet();
    workers.put(handle, worker);
    worker.start();
    return handle;
  }

  private Worker worker(JsonNode args) {
    return workers.get(args.get("handle").asLong());
  }

  private Stock stock(JsonNode args) {
    return stocks.computeIfAbsent(Path.of(args.get("stock").asText()), Stock::new);
  }

  @SuppressWarnings("unchecked")
  private Producer<String, String> producer(JsonNode args) {
    return (Producer<String, String>) clients.get(args.get("handle").asLong());
  }

  private Consumer<?, ?> consumer(JsonNode args) {
    return (Consumer<?, ?>) clients.get(args.get("handle").asLong());
  }

  private static Producer<String, String> openProducer(JsonNode args) {
    Map<String, Object> configs = new HashMap<>(Json.configs(args));
    Producer<String, String> producer = new KafkaProducer<>(configs);
    if (configs.containsKey("transactional.id")) {
      producer.initTransactions();
    }
    return producer;
  }

  private static Consumer<?, ?> openConsumer(JsonNode args) {
    Consumer<?, ?> consumer = new KafkaConsumer<>(new HashMap<String, Object>(Json.configs(args)));
    consumer.subscribe(List.of(args.get("topic").asText()));
    return consumer;
  }

  private static List<JsonNode> send(Producer<String, String> producer, JsonNode what)
      throws Exception {
    String topic = what.get("topics").get(0).asText();
    int partitions = producer.partitionsFor(topic).size();
    List<Future<RecordMetadata>> sends = new ArrayList<>();
    for (long index = 0; index < what.get("count").asLong(); index++) {
      sends.add(producer.send(Producers.record(what, topic, partitions, index)));
    }
    producer.flush();
    List<JsonNode> sent = new ArrayList<>();
    for (Future<RecordMetadata> send : sends) {
      RecordMetadata written = send.get();
      sent.add(seen(written.partition(), written.offset(), written.timestamp()));
    }
    return sent;
  }

  private static List<JsonNode> take(Consumer<?, ?> consumer, int count) throws TimeoutException {
    Instant deadline = Instant.now().plus(PATIENCE);
    List<JsonNode> received = new ArrayList<>();
    while (received.size() < count) {
      if (Instant.now().isAfter(deadline)) {
        throw new TimeoutException("received " + received.size() + " of " + count + " records");
      }
      received.addAll(poll(consumer));
    }
    return received;
  }

  private static List<JsonNode> poll(Consumer<?, ?> consumer) {
    List<JsonNode> received = new ArrayList<>();
    for (var record : consumer.poll(POLL)) {
      received.add(seen(record.partition(), record.offset(), record.timestamp()));
    }
    return received;
  }

  private static Map<Integer, Long> positions(Consumer<?, ?> consumer) {
    Map<Integer, Long> positions = new HashMap<>();
    for (TopicPartition partition : consumer.assignment()) {
      positions.put(partition.partition(), consumer.position(partition));
    }
    return positions;
  }

  private static JsonNode seen(int partition, long offset, long timestamp) {
    return Json.MAPPER
        .createObjectNode()
        .put("partition", partition)
        .put("offset", offset)
        .put("timestamp_ms", timestamp);
  }
}
