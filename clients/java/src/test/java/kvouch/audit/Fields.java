package kvouch.audit;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.UnknownFieldSet;
import java.util.List;
import java.util.stream.Collectors;

/** A message as Google's parser reads it, by the field numbers of receipt.proto. */
final class Fields {
  static final int SEQUENCE = 3;
  static final int KIND = 4;
  static final int CLUSTER_ID = 8;
  static final int COVERS_FROM = 10;
  static final int COVERS_UNTIL = 11;
  static final int INTERVAL_MS = 12;
  static final int WINDOW_MS = 13;
  static final int DROPPED_RECEIPTS = 14;
  static final int UNRECORDED = 15;
  static final int TOPICS = 20;
  static final int TOPIC_IN_DOUBT = 4;
  static final int TOPIC_WITHOUT_OFFSET = 5;

  private final UnknownFieldSet fields;

  Fields(byte[] bytes) {
    try {
      fields = UnknownFieldSet.parseFrom(bytes);
    } catch (InvalidProtocolBufferException error) {
      throw new AssertionError(error);
    }
  }

  long number(int field) {
    return fields.getField(field).getVarintList().stream().findFirst().orElse(0L);
  }

  String text(int field) {
    return ByteString.copyFrom(fields.getField(field).getLengthDelimitedList()).toStringUtf8();
  }

  List<Fields> messages(int field) {
    return fields.getField(field).getLengthDelimitedList().stream()
        .map(bytes -> new Fields(bytes.toByteArray()))
        .collect(Collectors.toList());
  }

  List<Fields> entries() {
    return messages(TOPICS).stream()
        .flatMap(topic -> topic.messages(2).stream())
        .collect(Collectors.toList());
  }

  long records() {
    return entries().stream().mapToLong(entry -> entry.number(4)).sum();
  }

  /** Of the only entry; null if it has none. */
  Long content() {
    List<Long> content = entries().get(0).fields.getField(8).getFixed64List();
    return content.isEmpty() ? null : content.get(0);
  }
}
