package kvouch.audit;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Writes one Protobuf message. As in proto3, a scalar with its default value is left out. */
final class Protobuf {
  private static final int VARINT = 0;
  private static final int FIXED64 = 1;
  private static final int DELIMITED = 2;

  private byte[] bytes = new byte[64];
  private int size;

  void uint(int field, long value) {
    if (value != 0) {
      tag(field, VARINT);
      varint(value);
    }
  }

  void sint(int field, long value) {
    uint(field, zigzag(value));
  }

  void bool(int field, boolean value) {
    uint(field, value ? 1 : 0);
  }

  void fixed64(int field, long value) {
    if (value != 0) {
      optionalFixed64(field, value);
    }
  }

  void optionalFixed64(int field, long value) {
    tag(field, FIXED64);
    reserve(Long.BYTES);
    for (int shift = 0; shift < Long.SIZE; shift += Byte.SIZE) {
      bytes[size++] = (byte) (value >>> shift);
    }
  }

  void string(int field, String value) {
    bytes(field, value.getBytes(StandardCharsets.UTF_8));
  }

  void bytes(int field, byte[] value) {
    if (value.length > 0) {
      delimited(field, value, value.length);
    }
  }

  void message(int field, Protobuf message) {
    delimited(field, message.bytes, message.size);
  }

  /** Writes the numbers that were given to {@link #varint} and {@link #signedVarint}. */
  void packed(int field, Protobuf numbers) {
    if (numbers.size > 0) {
      message(field, numbers);
    }
  }

  void varint(long value) {
    reserve(10);
    for (; (value & ~0x7fL) != 0; value >>>= 7) {
      bytes[size++] = (byte) (value | 0x80);
    }
    bytes[size++] = (byte) value;
  }

  void signedVarint(long value) {
    varint(zigzag(value));
  }

  byte[] toBytes() {
    return Arrays.copyOf(bytes, size);
  }

  private void delimited(int field, byte[] value, int length) {
    tag(field, DELIMITED);
    varint(length);
    reserve(length);
    System.arraycopy(value, 0, bytes, size, length);
    size += length;
  }

  private void tag(int field, int type) {
    varint(field << 3 | type);
  }

  private void reserve(int more) {
    if (size + more > bytes.length) {
      bytes = Arrays.copyOf(bytes, Math.max(size + more, 2 * bytes.length));
    }
  }

  private static long zigzag(long value) {
    return value << 1 ^ value >> 63;
  }
}
