package kvouch.audit;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kvouch.audit.Fixtures.NOW;
import static kvouch.audit.Fixtures.ack;
import static kvouch.audit.Fixtures.config;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;

import java.nio.ByteBuffer;
import java.util.Arrays;
import kvouch.audit.Fixtures.ReceiptsTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.Test;

public class ContentTest {
  private final ReceiptsTopic topic = new ReceiptsTopic();
  private final AuditSerializer<String> serializer = new AuditSerializer<>(new StringSerializer());
  private final RecordHeaders headers = new RecordHeaders();

  @Test
  public void aProducerSumsTheBytesThatItSerialized() {
    headers.add(ContentHeader.KEY, new byte[0]);
    serializer.serialize("orders", headers, "hello");
    assertEquals(1, headers.toArray().length);
    assertEquals((Long) content(0, "hello"), acknowledge(headers, AuditSerializer.class));
  }

  @Test
  public void aForwardedHeaderIsNotTrusted() {
    serializer.serialize("orders", headers, "hello");
    assertNull(acknowledge(new RecordHeaders(headers), AuditSerializer.class));
    assertNull(acknowledge(new RecordHeaders().add("kvouch", new byte[0]), AuditSerializer.class));
  }

  @Test
  public void aWrapperInsideAnotherSerializerIsNotTrusted() {
    serializer.serialize("orders", headers, "hello");
    assertNull(acknowledge(headers, StringSerializer.class));
  }

  @Test
  public void aRecordThatIsSentAgainKeepsItsChecksumOnlyIfUnchanged() {
    serializer.serialize("orders", headers, "hello");
    headers.setReadOnly();
    serializer.serialize("orders", headers, "hello");
    assertEquals((Long) content(0, "hello"), acknowledge(headers, AuditSerializer.class));
    serializer.serialize("orders", headers, "jello");
    assertNull(acknowledge(headers, AuditSerializer.class));
  }

  @Test
  public void aConsumerSumsTheBytesThatItFetchedAndShowsNoHeader() {
    AuditDeserializer<String> deserializer = new AuditDeserializer<>();
    deserializer.configure(
        config("kvouch.value.deserializer", StringDeserializer.class.getName()), false);
    AuditConsumerInterceptor<String, String> consumer =
        topic.consumer("group.id", "g", "value.deserializer", AuditDeserializer.class.getName());
    Headers second = new RecordHeaders();
    headers.add(ContentHeader.KEY, new byte[0]);

    deserializer.deserialize("orders", second, "world".getBytes(UTF_8));
    deserializer.deserialize("orders", headers, "a key".getBytes(UTF_8));
    ByteBuffer hello = ByteBuffer.wrap("..hello".getBytes(UTF_8), 2, 5);
    assertEquals("hello", deserializer.deserialize("orders", headers, hello));
    ConsumerRecord<String, String> tombstone = Fixtures.record(0, 2, NOW, -1, new RecordHeaders());
    consumer.onConsume(
        Fixtures.poll(
            Arrays.asList(
                Fixtures.record(0, 0, NOW, 5, headers),
                Fixtures.record(0, 1, NOW, 5, second),
                tombstone)));
    consumer.close();

    long expected = content(0, "hello") + content(1, "world") + content(2, null);
    assertEquals((Long) expected, topic.last().content());
    assertEquals(0, headers.toArray().length + second.toArray().length);
  }

  @Test
  public void valuesThatNoInterceptorCollectsAreForgotten() {
    SeenValues values = new SeenValues();
    values.add(headers, 7);
    for (int i = 0; i < SeenValues.MOST; i++) {
      values.add(new RecordHeaders(), 8);
    }
    assertEquals(Checksums.UNSEEN, values.crcOf(Fixtures.record(0, 0, NOW, 5, headers)));
  }

  @Test
  public void aWrapperWithNothingToWrapIsRefused() {
    assertThrows(ConfigException.class, () -> new AuditSerializer<>().configure(config(), false));
  }

  private Long acknowledge(Headers sent, Class<?> valueSerializer) {
    AuditProducerInterceptor<?, ?> producer = topic.producer("value.serializer", valueSerializer);
    producer.onAcknowledgement(ack("orders", 0, 5), null, sent);
    producer.close();
    return topic.last().content();
  }

  private static long content(long offset, String value) {
    byte[] bytes = value == null ? null : value.getBytes(UTF_8);
    long place = Checksums.place(offset, -1, bytes == null ? -1 : bytes.length);
    return Checksums.content(place, Checksums.crc(bytes));
  }
}
