package kvouch.audit;

import static kvouch.audit.Fixtures.config;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.junit.Test;

public class SettingsTest {
  @Test
  public void theReceiptsProducerInheritsHowToConnect() {
    for (String key :
        "bootstrap.servers security.protocol ssl.key.password sasl.jaas.config config.providers"
            .split(" ")) {
      assertEquals(key, "own", receiptsProducer(key, "own").get(key));
      assertEquals(
          key, "set", receiptsProducer(key, "own", "kvouch.receipts." + key, "set").get(key));
    }
    assertEquals("all", receiptsProducer("acks", "0").get("acks"));
  }

  @Test
  public void itSendsNoCredentialsToOtherServers() {
    Map<String, Object> client = new HashMap<>();
    client.put("bootstrap.servers", Arrays.asList("a:1", "b:1"));
    client.put("security.protocol", "SASL_SSL");
    client.put("sasl.jaas.config", "secret");
    client.put("ssl.keystore.location", "secret");
    client.put("ssl.truststore.location", "ca");
    client.put("kvouch.receipts.bootstrap.servers", "b:1, a:1");
    assertEquals(
        "secret", new Settings(client).receiptsProducer(new byte[4]).get("sasl.jaas.config"));

    client.put("kvouch.receipts.bootstrap.servers", "a:1,c:1");
    Map<String, Object> producer = new Settings(client).receiptsProducer(new byte[4]);
    assertFalse(producer.containsValue("secret"));
    assertEquals("SSL", producer.get("security.protocol"));
    assertEquals("ca", producer.get("ssl.truststore.location"));

    client.put("kvouch.receipts.sasl.jaas.config", "its own");
    assertEquals(
        "SASL_SSL", new Settings(client).receiptsProducer(new byte[4]).get("security.protocol"));
  }

  @Test
  public void itNeverHasInterceptorsTransactionsOrSerializers() {
    for (String key : "interceptor.classes transactional.id value.serializer".split(" ")) {
      assertFalse(key, receiptsProducer(key, "x", "kvouch.receipts." + key, "x").containsKey(key));
    }
  }

  @Test
  public void itBuffersTwoMebibytes() {
    assertEquals(
        "2097152",
        new Settings(Fixtures.config()).receiptsProducer(new byte[16]).get("buffer.memory"));
  }

  @Test
  public void itsClientIdIsItsOwn() {
    assertEquals("kvouch-receipts-01020304", receiptsProducer("client.id", "a").get("client.id"));
    assertEquals("b-01020304", receiptsProducer("kvouch.receipts.client.id", "b").get("client.id"));
  }

  @Test
  public void idempotenceIsOnUnlessASettingRulesItOut() {
    assertTrue(producer().idempotent);
    assertTrue(producer("transactional.id", "t").transactional);
    assertFalse(producer("enable.idempotence", false).idempotent);
    assertFalse(producer("acks", "1").idempotent);
    assertFalse(producer("retries", 0).idempotent);
  }

  private static Identity producer(Object... settings) {
    return new Settings(config(settings)).identity(Identity.PRODUCER, 0);
  }

  private static Map<String, Object> receiptsProducer(Object... settings) {
    return new Settings(config(settings)).receiptsProducer(new byte[] {1, 2, 3, 4});
  }
}
