package kvouch.audit;

import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/**
 * Carries a value's CRC from the serializer to the acknowledgement. The CRC is in this object and
 * not on the wire, and holds for one record's headers only, so a forwarded header says nothing.
 */
final class ContentHeader implements Header {
  static final String KEY = "kvouch";

  private static final byte[] EMPTY = {};
  private static final boolean REACHES_ACKNOWLEDGEMENT = acknowledgementsHaveHeaders();

  private final Headers owner;
  private volatile long crc;

  private ContentHeader(Headers owner, long crc) {
    this.owner = owner;
    this.crc = crc;
  }

  static void attach(Headers headers, byte[] value) {
    if (!REACHES_ACKNOWLEDGEMENT || headers == null) {
      return;
    }
    long crc = Checksums.crc(value);
    try {
      headers.remove(KEY);
      if (value != null) {
        headers.add(new ContentHeader(headers, crc));
      }
    } catch (IllegalStateException readOnly) {
      // The record is being sent again. If its value has changed, the two can't be told apart.
      ContentHeader earlier = ownOf(headers);
      if (earlier != null && earlier.crc != crc) {
        earlier.crc = Checksums.UNSEEN;
      }
    }
  }

  static long crcIn(Headers headers) {
    ContentHeader header = ownOf(headers);
    return header == null ? Checksums.UNSEEN : header.crc;
  }

  @Override
  public String key() {
    return KEY;
  }

  @Override
  public byte[] value() {
    return EMPTY;
  }

  private static ContentHeader ownOf(Headers headers) {
    Header last = headers.lastHeader(KEY);
    boolean own = last instanceof ContentHeader && ((ContentHeader) last).owner == headers;
    return own ? (ContentHeader) last : null;
  }

  private static boolean acknowledgementsHaveHeaders() {
    try {
      ProducerInterceptor.class.getMethod(
          "onAcknowledgement", RecordMetadata.class, Exception.class, Headers.class);
      return true;
    } catch (NoSuchMethodException before41) {
      return false;
    }
  }
}
