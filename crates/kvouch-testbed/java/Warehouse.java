package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Moves stock at a steady rate, and publishes each movement. It saves its ledger when it stops. */
final class Warehouse extends Worker {
  private static final int PRODUCTS = 60;
  private static final int RETURN_EVERY = 400;
  private static final int DELIVERY_EVERY = 10;

  private final Random random = new Random(1);
  private final Stock ledger;

  Warehouse(JsonNode how, Stock ledger) {
    super(null, how);
    this.ledger = ledger;
  }

  @Override
  void work() throws IOException {
    // With more, a new partition that refuses a first batch and takes the second is stuck for good.
    var configs = configs(Map.of("max.in.flight.requests.per.connection", "1", "linger.ms", "50"));
    try (var producer =
        new KafkaProducer<>(configs, new StringSerializer(), new StringSerializer())) {
      for (long number = 1; isRunning(); number++) {
        process();
        Movement movement = movement(number);
        ledger.add(movement.sku(), movement.change());
        String value = Json.MAPPER.writeValueAsString(movement);
        producer.send(new ProducerRecord<>(topic, movement.sku(), value));
      }
    }
    ledger.save();
  }

  private Movement movement(long number) {
    String id = UUID.randomUUID().toString();
    String sku = "SKU-" + (100 + random.nextInt(PRODUCTS));
    int quantity = 1 + random.nextInt(3);
    if (number % RETURN_EVERY == 0) {
      return new Movement(id, Movement.Type.RETURNED, sku, quantity);
    }
    return number % DELIVERY_EVERY == 0
        ? new Movement(id, Movement.Type.DELIVERED, sku, 10 * quantity)
        : new Movement(id, Movement.Type.SOLD, sku, quantity);
  }
}
